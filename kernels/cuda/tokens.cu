// The operations before and after a transformer's blocks. Unless a kernel says otherwise, it is a
// sweep (plan.h) over its output.
#include "kernels/cuda/sweep.cuh"
#include "kernels/math/drop_path.h"

namespace simclr::cuda {
namespace {

struct PatchGeometry {
  PixelGrid view;
  PixelGrid patches;  // of a view
  PixelGrid patch;    // its "images" are the channels
  int channels;
  int stored_channels;
};

// Values are only moved, so `Bits` is an integer of their size.
template <class Bits>
__global__ void __launch_bounds__(kSweepThreads)
    patchify_kernel(const Sweep sweep, const PatchGeometry geometry, const Bits* views,
                    Bits* patches) {
  struct alignas(16) Values {
    Bits bits[kGroup];
  };
  const SweepThread thread(sweep);
  int offsets[kGroup];  // from the patch's corner, or -1 in the padding
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    const auto [channel, row, column] = geometry.patch.pixel(thread.channel + i);
    const int pixel = geometry.view.index(0, row, column);
    offsets[i] = channel < geometry.channels ? pixel * geometry.stored_channels + channel : -1;
  }
  const int side = geometry.patch.width();
  for (int patch = thread.first; patch < thread.end; patch += thread.stride) {
    const Pixel at = geometry.patches.pixel(patch);
    const int64_t corner = int64_t{at.image} * geometry.view.area() +
                           geometry.view.index(0, at.row * side, at.column * side);
    const Bits* from = views + corner * geometry.stored_channels;
    Values values;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) values.bits[i] = offsets[i] >= 0 ? from[offsets[i]] : Bits{0};
    *reinterpret_cast<Values*>(patches + thread.offset(patch)) = values;
  }
}

// TokenTables as a kernel's argument. Each method gives the start of a token's row, or null.
template <class Float>
struct DeviceTokenTables {
  DeviceTokenTables(const TokenTables<Float>& tables, Shape tokens, Shape patches)
      : class_token(tables.class_token.data()),
        registers(tables.registers.data()),
        prefix_positions(data_or_null(tables.prefix_positions)),
        patch_positions(tables.patch_positions.data()),
        prefix(tokens.h - patches.h),
        patch_count(patches.h),
        width(tokens.c) {}

  SIMCLR_DEVICE Float* learned(int token) const {
    if (token >= prefix) return nullptr;
    return token == 0 ? class_token : registers + (token - 1) * width;
  }
  SIMCLR_DEVICE Float* position(int token) const {
    if (token >= prefix) return patch_positions + (token - prefix) * width;
    return prefix_positions != nullptr ? prefix_positions + token * width : nullptr;
  }
  // Of a token that is a patch, in a tensor of patches.
  SIMCLR_DEVICE int64_t patch_offset(int view, int token) const {
    return (int64_t{view} * patch_count + (token - prefix)) * width;
  }

  Float* class_token;
  Float* registers;
  Float* prefix_positions;
  Float* patch_positions;
  int prefix;  // tokens before the patches
  int patch_count;
  int width;
};

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    embed_tokens_kernel(const Sweep sweep, const FastDivmod token_count, const Element* patches,
                        const DeviceTokenTables<const float> tables, float* tokens) {
  const SweepThread thread(sweep);
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    const int view = token_count.quotient(row);
    const int token = row - view * token_count.value();
    Group values = token < tables.prefix
                       ? load_group(tables.learned(token) + thread.channel)
                       : load_group(patches + tables.patch_offset(view, token) + thread.channel);
    if (const float* position = tables.position(token); position != nullptr) {
      const Group terms = load_group(position + thread.channel);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) values[i] += terms[i];
    }
    store_group(tokens + thread.offset(row), values);
  }
}

constexpr int kSumColumns = 8;
constexpr int kSumMembers = kSweepThreads / kSumColumns;

// A view's tokens are one long row, of which a block takes kSumColumns groups in every view. So it
// holds whole sums, and needs no second launch.
template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    embed_tokens_backward_kernel(int views, const float* tokens_gradient, Element* patches_gradient,
                                 const DeviceTokenTables<float> gradients) {
  const int length = (gradients.prefix + gradients.patch_count) * gradients.width;
  const int column = thread_index() % kSumColumns;
  const int index = (static_cast<int>(blockIdx.x) * kSumColumns + column) * kGroup;
  const int token = index / gradients.width;
  const int channel = index % gradients.width;
  float4 halves[2] = {};
  for (int view = thread_index() / kSumColumns; view < views && index < length;
       view += kSumMembers) {
    const Group gradient = load_group(tokens_gradient + (int64_t{view} * length + index));
    add_to(halves[0], gradient.half(0));
    add_to(halves[1], gradient.half(1));
    if (token < gradients.prefix) continue;
    store_group(patches_gradient + gradients.patch_offset(view, token) + channel, gradient);
  }
  const auto slot = [](int half, int thread) {
    return (half * kSweepThreads + thread) * sizeof(float4);
  };
  ptx::store_shared(slot(0, thread_index()), halves[0]);
  ptx::store_shared(slot(1, thread_index()), halves[1]);
  __syncthreads();
  const int half = thread_index() / kSumColumns;
  if (half >= 2 || index >= length) return;
  float4 sum{};
#pragma unroll 4
  for (int member = 0; member < kSumMembers; ++member) {
    add_to(sum, ptx::load_shared<float4>(slot(half, member * kSumColumns + column)));
  }
  const int first = channel + 4 * half;
  if (float* row = gradients.learned(token); row != nullptr) store_four(row + first, sum);
  if (float* row = gradients.position(token); row != nullptr) store_four(row + first, sum);
}

__global__ void __launch_bounds__(kSweepThreads)
    resize_axis_kernel(const Sweep sweep, int from, int to, const float* in, const float* weights,
                       float* out) {
  const SweepThread thread(sweep);
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    Group sums = {};
#pragma unroll 2
    for (int j = 0; j < from; ++j) {
      const float weight = weights[row % to * from + j];
      const Group terms = load_group(in + thread.offset(row / to * from + j));
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sums[i] += weight * terms[i];
    }
    store_group(out + thread.offset(row), sums);
  }
}

// `share` is 1 / range.count, here and below.
template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    pool_tokens_kernel(const Sweep sweep, int token_count, const TokenRange range, float share,
                       const Element* tokens, Element* pooled) {
  const SweepThread thread(sweep);
  for (int view = thread.first; view < thread.end; view += thread.stride) {
    Group sums = {};
#pragma unroll 4
    for (int token = range.first; token < range.first + range.count; ++token) {
      const Group terms = load_group(tokens + thread.offset(view * token_count + token));
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sums[i] += terms[i];
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) sums[i] *= share;
    store_group(pooled + thread.offset(view), sums);
  }
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    pool_tokens_backward_kernel(const Sweep sweep, const FastDivmod token_count,
                                const TokenRange range, float share, const Element* pooled_gradient,
                                Element* tokens_gradient) {
  const SweepThread thread(sweep);
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    const int view = token_count.quotient(row);
    const int token = row - view * token_count.value();
    Group gradient = {};
    if (token >= range.first && token < range.first + range.count) {
      gradient = load_group(pooled_gradient + thread.offset(view));
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) gradient[i] *= share;
    store_group(tokens_gradient + thread.offset(row), gradient);
  }
}

// A thread has one view, and blockIdx.y is the branch.
__global__ void __launch_bounds__(kSweepThreads)
    drop_path_scales_kernel(int views, const AugmentParams* params, const float* rates,
                            float* scales) {
  const int view = static_cast<int>(blockIdx.x) * kSweepThreads + thread_index();
  const int branch = static_cast<int>(blockIdx.y);
  if (view >= views) return;
  scales[int64_t{branch} * views + view] = drop_path_scale(params[view].key, branch, rates[branch]);
}

float share_of(TokenRange range) { return 1.0F / static_cast<float>(range.count); }

}  // namespace

void enqueue(Queue& queue, const Patchify& op) {
  const Shape views = op.views.shape;
  const PatchGeometry geometry{{views.h, views.w},
                               {views.h / op.patch_size, views.w / op.patch_size},
                               {op.patch_size, op.patch_size},
                               op.channels,
                               views.c};
  const Sweep sweep = plan_sweep(queue.target(), op.patches.shape);
  const auto launch_with = [&](auto bits) {
    using Bits = decltype(bits);
    launch<patchify_kernel<Bits>>(queue, sweep_launch(sweep), sweep, geometry,
                                  op.views.as<const Bits>(), op.patches.as<Bits>());
  };
  if (op.views.type == DType::kF32) return launch_with(uint32_t{});
  launch_with(uint16_t{});
}

void enqueue(Queue& queue, const EmbedTokens& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.tokens.shape);
  const DeviceTokenTables<const float> tables(op.tables, op.tokens.shape, op.patches.shape);
  with_element(op.patches.type, [&](auto element) {
    using Element = decltype(element);
    launch<embed_tokens_kernel<Element>>(
        queue, sweep_launch(sweep), sweep, FastDivmod(op.tokens.shape.h),
        op.patches.as<const Element>(), tables, op.tokens.as<float>());
  });
}

void enqueue(Queue& queue, const EmbedTokensBackward& op) {
  const Shape tokens = op.tokens_gradient.shape;
  const DeviceTokenTables<float> gradients(op.gradients, tokens, op.patches_gradient.shape);
  const Launch size{dim3(divide_up(tokens.h * tokens.c, kSumColumns * kGroup)), kSweepThreads,
                    sum_table_bytes(1, kSweepThreads)};
  with_element(op.patches_gradient.type, [&](auto element) {
    using Element = decltype(element);
    launch<embed_tokens_backward_kernel<Element>>(queue, size, tokens.n,
                                                  op.tokens_gradient.as<const float>(),
                                                  op.patches_gradient.as<Element>(), gradients);
  });
}

void enqueue(Queue& queue, const ResizeAxis& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.out.shape);
  launch<resize_axis_kernel>(queue, sweep_launch(sweep), sweep, op.in.shape.h, op.out.shape.h,
                             op.in.as<const float>(), op.weights.data(), op.out.as<float>());
}

void enqueue(Queue& queue, const PoolTokens& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.pooled.shape);
  with_element(op.tokens.type, [&](auto element) {
    using Element = decltype(element);
    launch<pool_tokens_kernel<Element>>(queue, sweep_launch(sweep), sweep, op.tokens.shape.h,
                                        op.range, share_of(op.range), op.tokens.as<const Element>(),
                                        op.pooled.as<Element>());
  });
}

void enqueue(Queue& queue, const PoolTokensBackward& op) {
  const Shape tokens = op.tokens_gradient.shape;
  const Sweep sweep = plan_sweep(queue.target(), tokens);
  with_element(op.tokens_gradient.type, [&](auto element) {
    using Element = decltype(element);
    launch<pool_tokens_backward_kernel<Element>>(
        queue, sweep_launch(sweep), sweep, FastDivmod(tokens.h), op.range, share_of(op.range),
        op.pooled_gradient.as<const Element>(), op.tokens_gradient.as<Element>());
  });
}

void enqueue(Queue& queue, const DropPathScales& op) {
  if (op.scales.empty()) return;
  const auto views = static_cast<int>(op.params.size());
  const dim3 grid(divide_up(views, kSweepThreads), static_cast<unsigned>(op.rates.size()));
  launch<drop_path_scales_kernel>(queue, {grid, kSweepThreads}, views, op.params.data(),
                                  op.rates.data(), op.scales.data());
}

}  // namespace simclr::cuda
