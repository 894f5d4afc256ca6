// Layer normalisation, forward and backward. With z = (x - mean) * inverse_stddev and
// g = dy * weight, and means taken along a row:
//
//   y = z * weight + bias          dx = (g - mean(g) - z * mean(g z)) * inverse_stddev + skip
//   weight gradient = sum over rows of dy z          bias gradient = sum over rows of dy
//
// A row stays in registers, so each tensor is read once. It is spread over the smallest power of
// two of threads that hold it in four vectors each, which makes one kernel fit every width. In the
// backward pass the grid strides over the rows, and a thread keeps its columns and their sums.
#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cuda/plan.h"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kVectors = 4;  // of four values, in a thread
constexpr int kValues = 4 * kVectors;
static_assert(kWidestLayerNorm <= kThreads * kValues);

// Shared memory has two slots for sums along the rows, and in the backward pass then each thread's
// sums down its columns.
constexpr int kSlotBytes = kWarps * sizeof(float2);
constexpr int kColumnSumsStart = 2 * kSlotBytes;
constexpr int kColumnSumsBytes = kThreads * kValues * sizeof(float);  // of one gradient
constexpr BlockNeeds kBackwardBlock{kThreads, kColumnSumsStart + 2 * kColumnSumsBytes, 2};

struct RowLayout {
  int rows;
  int width;
  int shift;  // a row has 2^shift threads

  explicit RowLayout(Shape shape)
      : rows(static_cast<int>(shape.pixels())),
        width(shape.c),
        shift(std::bit_width(static_cast<unsigned>(divide_up(shape.c, kValues) - 1))) {}

  SIMCLR_HOST_DEVICE int row_threads() const { return 1 << shift; }
  SIMCLR_HOST_DEVICE int block_rows() const { return kThreads >> shift; }

  // Of this thread, among the rows of its block.
  SIMCLR_DEVICE int own_row() const { return thread_index() >> shift; }
  SIMCLR_DEVICE int column(int vector) const {
    return 4 * (thread_index() & (row_threads() - 1)) + vector * (4 << shift);
  }
  template <class T>
  SIMCLR_DEVICE T* at(T* tensor, int row, int vector) const {
    return tensor + (int64_t{row} * width + column(0)) + vector * (4 << shift);
  }
};

// Four values as they lie in memory.
template <class Element>
struct PackedVector {
  uint2 words;

  SIMCLR_DEVICE float4 unpacked() const {
    const float2 low = ptx::unpack(Element{}, words.x);
    const float2 high = ptx::unpack(Element{}, words.y);
    return {low.x, low.y, high.x, high.y};
  }
};

template <>
struct PackedVector<float> {
  float4 values;

  SIMCLR_DEVICE float4 unpacked() const { return values; }
};

// A thread's share of a row, with zeros past the width.
struct RowShare {
  float values[kValues];

  SIMCLR_DEVICE float& operator[](int i) { return values[i]; }
  SIMCLR_DEVICE float operator[](int i) const { return values[i]; }
  SIMCLR_DEVICE float4 vector(int v) const {
    return {values[4 * v], values[4 * v + 1], values[4 * v + 2], values[4 * v + 3]};
  }
};

// All zeros unless the row `exists`. Unpacking comes after all loads, so that they overlap.
template <class Element>
SIMCLR_DEVICE RowShare load_row(const RowLayout& layout, const Element* tensor, int row = 0,
                                bool exists = true) {
  PackedVector<Element> vectors[kVectors] = {};
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const auto* from = reinterpret_cast<const PackedVector<Element>*>(layout.at(tensor, row, v));
    if (exists && layout.column(v) < layout.width) vectors[v] = *from;
  }
  RowShare share;
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const float4 four = vectors[v].unpacked();
    share[4 * v] = four.x;
    share[4 * v + 1] = four.y;
    share[4 * v + 2] = four.z;
    share[4 * v + 3] = four.w;
  }
  return share;
}

template <class Element>
SIMCLR_DEVICE void store_row(const RowLayout& layout, Element* tensor, int row,
                             const RowShare& share) {
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    if (layout.column(v) >= layout.width) continue;
    store_four(layout.at(tensor, row, v), share.vector(v));
  }
}

// Replaces each thread's sums by its row's means. The whole block calls this. Successive calls
// alternate between the slots, so that one barrier is enough.
template <int kCount>
SIMCLR_DEVICE void average_over_row(const RowLayout& layout, float (&sums)[kCount], int slot) {
  static_assert(kCount * kWarps * sizeof(float) <= kSlotBytes);
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance >= layout.row_threads()) continue;
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  const int warps = layout.row_threads() / kWarpSize;
  if (warps > 1) {
    const auto offset = [=](int warp, int i) {
      return slot * kSlotBytes + (warp * kCount + i) * sizeof(float);
    };
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (lane_index() == 0) ptx::store_shared(offset(warp_index(), i), sums[i]);
      sums[i] = 0;
    }
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < warps; ++warp) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        sums[i] += ptx::load_shared<float>(offset(layout.own_row() * warps + warp, i));
      }
    }
  }
#pragma unroll
  for (float& sum : sums) sum /= static_cast<float>(layout.width);
}

template <class Element>
__global__ void __launch_bounds__(kThreads, 4)
    layer_norm_kernel(const RowLayout layout, const float* x, const float* weight,
                      const float* bias, float epsilon, Element* y, RowStatistics* statistics) {
  const int row = static_cast<int>(blockIdx.x) * layout.block_rows() + layout.own_row();
  RowShare values = load_row(layout, x, row, row < layout.rows);
  float mean[1] = {};
#pragma unroll
  for (int i = 0; i < kValues; ++i) mean[0] += values[i];
  average_over_row(layout, mean, 0);
  float variance[1] = {};
#pragma unroll
  for (int i = 0; i < kValues; ++i) {
    if (layout.column(i / 4) < layout.width) values[i] -= mean[0];
    variance[0] += values[i] * values[i];
  }
  average_over_row(layout, variance, 1);
  if (row >= layout.rows) return;

  const float inverse_stddev = 1.0F / sqrtf(variance[0] + epsilon);
  const RowShare weights = load_row(layout, weight);
  const RowShare biases = load_row(layout, bias);
#pragma unroll
  for (int i = 0; i < kValues; ++i) values[i] = values[i] * inverse_stddev * weights[i] + biases[i];
  store_row(layout, y, row, values);
  if (layout.column(0) == 0) statistics[row] = {mean[0], inverse_stddev};
}

// Where the blocks write their parts of the two gradients, each as [blocks][width].
struct GradientParts {
  float* weight;
  float* bias;
};

// Adds the sums of the block's threads that have the same columns.
SIMCLR_DEVICE void store_parts(const RowLayout& layout, const RowShare& weight_sums,
                               const RowShare& bias_sums, const GradientParts& parts) {
  const auto offset = [&](int row, int column) {
    return kColumnSumsStart + (row * layout.width + column) * sizeof(float);
  };
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    if (layout.column(v) >= layout.width) continue;
    const uint32_t own = offset(layout.own_row(), layout.column(v));
    ptx::store_shared(own, weight_sums.vector(v));
    ptx::store_shared(own + kColumnSumsBytes, bias_sums.vector(v));
  }
  __syncthreads();
  for (int column = 4 * thread_index(); column < layout.width; column += 4 * kThreads) {
    float4 weight_sum{};
    float4 bias_sum{};
#pragma unroll 1
    for (int row = 0; row < layout.block_rows(); ++row) {
      add_to(weight_sum, ptx::load_shared<float4>(offset(row, column)));
      add_to(bias_sum, ptx::load_shared<float4>(offset(row, column) + kColumnSumsBytes));
    }
    const int64_t index = int64_t{blockIdx.x} * layout.width + column;
    store_four(parts.weight + index, weight_sum);
    store_four(parts.bias + index, bias_sum);
  }
}

template <class Element>
__global__ void __launch_bounds__(kThreads, kBackwardBlock.blocks_by_registers)
    layer_norm_backward_kernel(const RowLayout layout, const float* x, const float* weight,
                               const RowStatistics* statistics, const Element* dy,
                               const float* skip, float* dx, const GradientParts parts) {
  RowShare weight_sums{};
  RowShare bias_sums{};
  const int stride = static_cast<int>(gridDim.x) * layout.block_rows();
  int first = static_cast<int>(blockIdx.x) * layout.block_rows();
#pragma unroll 1
  for (int slot = 0; first < layout.rows; first += stride, slot ^= 1) {
    const int row = first + layout.own_row();
    const bool exists = row < layout.rows;
    RowShare z = load_row(layout, x, row, exists);
    RowShare result = skip == nullptr ? RowShare{} : load_row(layout, skip, row, exists);
    const RowStatistics own = exists ? statistics[row] : RowStatistics{};
    RowShare g = load_row(layout, dy, row, exists);
    const RowShare weights = load_row(layout, weight);
    float means[2] = {};  // of g and of g z
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      z[i] = (z[i] - own.mean) * own.inverse_stddev;
      weight_sums[i] += g[i] * z[i];
      bias_sums[i] += g[i];
      g[i] *= weights[i];
      means[0] += g[i];
      means[1] += g[i] * z[i];
    }
    average_over_row(layout, means, slot);
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      result[i] += (g[i] - means[0] - z[i] * means[1]) * own.inverse_stddev;
    }
    if (exists) store_row(layout, dx, row, result);
  }
  store_parts(layout, weight_sums, bias_sums, parts);
}

// One wave.
int backward_blocks(const Target& target, const RowLayout& layout) {
  return std::min(divide_up(layout.rows, layout.block_rows()),
                  target.multiprocessors * resident_blocks(target, kBackwardBlock));
}

}  // namespace

void enqueue(Queue& queue, const LayerNorm& op) {
  const RowLayout layout(op.x.shape);
  const Launch size{dim3(divide_up(layout.rows, layout.block_rows())), kThreads, 2 * kSlotBytes};
  with_element(op.y.type, [&](auto element) {
    using Element = decltype(element);
    launch<layer_norm_kernel<Element>>(queue, size, layout, op.x.as<const float>(),
                                       op.weight.data(), op.bias.data(), op.epsilon,
                                       op.y.as<Element>(), op.statistics.data());
  });
}

void prepare(Queue& queue, const LayerNormBackward& op) {
  const RowLayout layout(op.x.shape);
  queue.reserve_scratch(2 * split_bytes(backward_blocks(queue.target(), layout), layout.width));
}

void enqueue(Queue& queue, const LayerNormBackward& op) {
  const RowLayout layout(op.x.shape);
  const int blocks = backward_blocks(queue.target(), layout);
  const size_t bytes = split_bytes(blocks, layout.width);
  std::byte* scratch = queue.scratch(2 * bytes);
  const GradientParts parts{split_destination(scratch, blocks, op.weight_gradient.data()),
                            split_destination(scratch + bytes, blocks, op.bias_gradient.data())};
  with_element(op.dy.type, [&](auto element) {
    using Element = decltype(element);
    launch<layer_norm_backward_kernel<Element>>(
        queue, {dim3(blocks), kThreads, kBackwardBlock.shared_bytes}, layout,
        op.x.as<const float>(), op.weight.data(), op.statistics.data(), op.dy.as<const Element>(),
        op.skip.as<const float>(), op.dx.as<float>(), parts);
  });
  finish_splits(queue, parts.weight, blocks, layout.width, op.weight_gradient.data());
  finish_splits(queue, parts.bias, blocks, layout.width, op.bias_gradient.data());
}

}  // namespace simclr::cuda
