// The backward pass of the fused convolution and norm. With each filter's numbers as in FusedFilter
// and this rank's mean m of x:
//
//   A = diag(scale) W;   M = W' diag(slope) W;   dx = g A + x M + (drift W - mean_g A - m M)
//
// One launch makes A, M, the constant row and the parameters' gradients, and fused/product.cuh is
// the next. The constant comes from A and M as they were rounded, so that their rounding errors
// meet only centred values. M is as small as a gradient, so each column of the two is scaled to the
// top of fp16's range by a power of two.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/fused/product.cuh"
#include "kernels/cuda/fused/scalar.cuh"
#include "kernels/cuda/hopper/conv.cuh"
#include "kernels/cuda/hopper/variants.h"
#include "kernels/math/norm.h"

namespace simclr::cuda {
namespace {

// A warp has one filter.
template <class Element>
__global__ void __launch_bounds__(kRowsPerBlock* kWarpSize)
    fused_gradient_sums_kernel(const Element* weights, const float* products, const float* means,
                               int channels, int filters, double* sums) {
  static_assert(kMostFusedChannels <= kWarpSize * kGroup && kChannelMultiple % kRowsPerBlock == 0);
  const int filter = warp_row();
  double sum = 0;
  if (lane_index() * kGroup < channels) {
    const int offset = filter * channels + lane_index() * kGroup;
    const Group weight = load_group(weights + offset);
    const Group product = load_group(products + offset);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) sum += double{weight[i]} * product[i];
  }
  sum = sum_over_warp(sum);
  if (lane_index() == 0) sums[filters + filter] = sum - means[filter] * sums[filter];
}

constexpr int kColumns = 4;  // of a block
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
static_assert(kMostFusedChannels <= kThreads);

struct alignas(16) Columns {
  float values[kColumns];

  SIMCLR_DEVICE float& operator[](int i) { return values[i]; }
  SIMCLR_DEVICE float operator[](int i) const { return values[i]; }
};

// Shared memory: the block's sums, each warp's largest values, diag(slope) W, and each warp's part
// of M.
constexpr int kLargestOffset = kBlockSumBytes<float, kColumns>;
constexpr int kSlopedOffset = kLargestOffset + kWarps * sizeof(Columns);
SIMCLR_HOST_DEVICE int parts_offset(int filters) {
  return kSlopedOffset + filters * static_cast<int>(sizeof(Columns));
}

template <class Element>
struct MatrixArguments {
  int channels;
  int filters;
  double own_count;
  double inverse_count;
  double share;
  const Element* weights;
  const float* statistics;
  const double* means;
  const float* comoments;
  const double* sums;
  float* weight_gradient;
  float* gamma_gradient;
  float* beta_gradient;
  Element* of_gradient;  // A, transposed
  Element* of_x;         // M
  float* scales;         // which undo the scaling of those two
  float* constants;

  SIMCLR_DEVICE FusedFilter filter(int index) const {
    return fused_filter(sums[index] * inverse_count, sums[filters + index] * inverse_count,
                        means[channels + index], statistics[kMean * filters + index],
                        statistics[kInvStd * filters + index],
                        statistics[kScale * filters + index]);
  }
  SIMCLR_DEVICE Columns weights_at(int index, int first) const {
    Columns values;
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      values[i] = load_one(weights + (index * channels + first + i));
    return values;
  }
};

// Writes dW, leaves diag(slope) W in shared memory, and returns the thread's largest values of A.
template <class Element>
SIMCLR_DEVICE Columns parameter_gradients(const MatrixArguments<Element>& given, int first) {
  Columns largest = {};
  Columns sums_x;
#pragma unroll
  for (int i = 0; i < kColumns; ++i)
    sums_x[i] = static_cast<float>(given.own_count * given.means[first + i]);
  for (int index = thread_index(); index < given.filters; index += kThreads) {
    const FusedFilter filter = given.filter(index);
    const int offset = index * given.channels + first;
    auto& gradient = *reinterpret_cast<Columns*>(given.weight_gradient + offset);
    const Columns comoments = *reinterpret_cast<const Columns*>(given.comoments + offset);
    Columns products = gradient;
    Columns weights = given.weights_at(index, first);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      products[i] = filter.weight_gradient(products[i], comoments[i], sums_x[i]);
      largest[i] = fmaxf(largest[i], fabsf(filter.scale * weights[i]));
      weights[i] *= filter.slope;
    }
    gradient = products;
    ptx::store_shared(kSlopedOffset + index * sizeof(Columns), weights);
    if (first != 0) continue;
    given.gamma_gradient[index] =
        static_cast<float>(given.share * given.sums[given.filters + index] *
                           given.statistics[kInvStd * given.filters + index]);
    given.beta_gradient[index] = static_cast<float>(given.share * given.sums[index]);
  }
  return largest;
}

// The row of M that has the thread's number, or zeros. The warps share the filters, and a lane has
// eight rows.
template <class Element>
SIMCLR_DEVICE Columns row_of_m(const MatrixArguments<Element>& given) {
  const auto slot = [&](int warp, int row) {
    return parts_offset(given.filters) + (warp * given.channels + row) * sizeof(Columns);
  };
  const int first_row = lane_index() * kGroup;
  if (first_row < given.channels) {
    Columns sums[kGroup] = {};
#pragma unroll 8
    for (int index = warp_index(); index < given.filters; index += kWarps) {
      const Group weights = load_group(given.weights + (index * given.channels + first_row));
      const auto sloped = ptx::load_shared<Columns>(kSlopedOffset + index * sizeof(Columns));
#pragma unroll
      for (int i = 0; i < kGroup * kColumns; ++i)
        sums[i / kColumns][i % kColumns] += weights[i / kColumns] * sloped[i % kColumns];
    }
#pragma unroll
    for (int row = 0; row < kGroup; ++row)
      ptx::store_shared(slot(warp_index(), first_row + row), sums[row]);
  }
  __syncthreads();
  Columns row = {};
  for (int warp = 0; warp < kWarps && thread_index() < given.channels; ++warp) {
    const auto part = ptx::load_shared<Columns>(slot(warp, thread_index()));
#pragma unroll
    for (int i = 0; i < kColumns; ++i) row[i] += part[i];
  }
  return row;
}

// For each column, the power of two that takes the block's largest value to between 2^14 and 2^15.
SIMCLR_DEVICE Columns factors_for(Columns largest) {
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      largest[i] = fmaxf(largest[i], __shfl_xor_sync(kAllLanes, largest[i], distance));
  }
  if (lane_index() == 0)
    ptx::store_shared(kLargestOffset + warp_index() * sizeof(Columns), largest);
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const auto other = ptx::load_shared<Columns>(kLargestOffset + warp * sizeof(Columns));
#pragma unroll
    for (int i = 0; i < kColumns; ++i) largest[i] = fmaxf(largest[i], other[i]);
  }
  Columns factors;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    const float bounded = fminf(fmaxf(largest[i] * 0x1p-14F, kSmallestScale), 1 / kSmallestScale);
    factors[i] = ldexpf(1, -ilogbf(bounded));
  }
  return factors;
}

// A block has four columns of dW, A and M.
template <class Element>
__global__ void __launch_bounds__(kThreads)
    fused_matrices_kernel(const __grid_constant__ MatrixArguments<Element> given) {
  const int first = static_cast<int>(blockIdx.x) * kColumns;
  Columns largest = parameter_gradients(given, first);
  __syncthreads();
  const Columns row = row_of_m(given);
#pragma unroll
  for (int i = 0; i < kColumns; ++i) largest[i] = fmaxf(largest[i], fabsf(row[i]));
  const Columns factors = factors_for(largest);

  float constants[kColumns] = {};  // times the factors
  for (int index = thread_index(); index < given.filters; index += kThreads) {
    const FusedFilter filter = given.filter(index);
    const Columns weights = given.weights_at(index, first);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const float rounded = store_one(given.of_gradient + ((first + i) * given.filters + index),
                                      filter.scale * weights[i] * factors[i]);
      constants[i] += filter.drift * weights[i] * factors[i] - filter.mean_g * rounded;
    }
  }
  if (thread_index() < given.channels) {
    const auto mean = static_cast<float>(given.means[thread_index()]);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      constants[i] -= mean * store_one(given.of_x + ((first + i) * given.channels + thread_index()),
                                       row[i] * factors[i]);
    }
  }
  sum_over_block(constants);
  if (thread_index() != 0) return;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    given.scales[first + i] = 1 / factors[i];
    given.constants[first + i] = constants[i] / factors[i];
  }
}

// Scratch holds what the product needs, the scales, the constants, A and M, in this order.
struct BackwardPlan {
  ProductPlan product;
  std::optional<WgmmaGatherPlan> wgmma;
  size_t product_bytes;
  size_t scratch_bytes;
};

BackwardPlan plan_backward(const Target& target, const FusedBnInput& input) {
  const int channels = input.shape.input.c;
  const int size_k = input.shape.filters + channels;
  BackwardPlan plan{plan_product(target, input.read_pixels(), size_k)};
  plan.product_bytes =
      channel_parts_bytes(ReluBackwardEpilogue<float>::kKinds, channels, plan.product.parts);
  if (prefers_wgmma(target, input.read_pixels())) {
    const ConvShape terms[] = {{input.shape.output(), channels},
                               {input.shape.input, channels, 1, input.shape.stride}};
    plan.wgmma = plan_wgmma_gather(target, terms);
    plan.product_bytes = plan.wgmma->scratch_bytes();
  }
  plan.scratch_bytes =
      plan.product_bytes + (2 * sizeof(float) + size_of(target.type) * size_k) * channels;
  return plan;
}

}  // namespace

void enqueue(Queue& queue, const FusedGradientSums& op) {
  const int filters = op.input.shape.filters;
  with_element(op.input.weights.type, [&](auto element) {
    using Element = decltype(element);
    launch<fused_gradient_sums_kernel<Element>>(
        queue, warp_per_row(filters), op.input.weights.as<const Element>(), op.products.data(),
        &op.input.statistics[kMean * filters], op.input.shape.input.c, filters, op.sums.data());
  });
}

void prepare(Queue& queue, const FusedNormBackward& op) {
  queue.reserve_scratch(plan_backward(queue.target(), op.input).scratch_bytes);
}

void enqueue(Queue& queue, const FusedNormBackward& op) {
  const int channels = op.input.shape.input.c;
  const int filters = op.input.shape.filters;
  const BackwardPlan plan = plan_backward(queue.target(), op.input);
  auto* scales = reinterpret_cast<float*>(queue.scratch(plan.scratch_bytes) + plan.product_bytes);
  float* constants = scales + channels;
  with_element(op.dx.type, [&](auto element) {
    using Element = decltype(element);
    auto* of_gradient = reinterpret_cast<Element*>(constants + channels);
    Element* of_x = of_gradient + channels * filters;
    const int shared_bytes =
        parts_offset(filters) + kWarps * channels * static_cast<int>(sizeof(Columns));
    launch<fused_matrices_kernel<Element>>(
        queue, {dim3(channels / kColumns), kThreads, shared_bytes},
        MatrixArguments<Element>{channels, filters, static_cast<double>(plan.product.pixels),
                                 1 / op.count, op.share, op.input.weights.as<const Element>(),
                                 op.input.statistics.data(), op.moments.means.data(),
                                 op.moments.comoments.data(), op.sums.data(),
                                 op.weight_gradient.data(), op.gamma_gradient.data(),
                                 op.beta_gradient.data(), of_gradient, of_x, scales, constants});

    const TermAffines affines{{scales, scales}, {nullptr, constants}};
    if (plan.wgmma) {
      return enqueue_wgmma(queue, *plan.wgmma, {op.gradient.data, op.input.x.data},
                           GatherWeights{{of_gradient, of_x}, /*transposed=*/false, affines}, op.dx,
                           {}, op.relu_backward);
    }
    const Product product{
        plan.product,
        2,
        {{PixelRows({op.gradient.shape, channels}), op.gradient.data, of_gradient},
         {PixelRows(op.input.shape), op.input.x.data, of_x}},
        affines};
    using Epilogue = ReluBackwardEpilogue<Element>;
    const auto arguments =
        Epilogue::arguments(queue, op.dx, {}, op.relu_backward, plan.product.parts);
    launch_product<ReluBackwardEpilogue, Element>(queue, product, arguments);
    Epilogue::finish(queue, op.relu_backward, arguments);
  });
}

}  // namespace simclr::cuda
