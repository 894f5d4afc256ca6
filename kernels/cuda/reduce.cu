// The second launch of the sums over blocks; reduce.cuh has the layouts.
//
// Channel sums: a block takes one kind of one channel group, and neighbouring threads take the two
// halves of a part. Splits: a block takes 32 vectors of four, and its warps share the splits.
#include "kernels/cuda/reduce.cuh"

#include <algorithm>

#include "kernels/cuda/plan.h"

namespace simclr::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kLoadsInFlight = 4;

template <class Out>
__global__ void __launch_bounds__(kMostThreads, 1)
    finish_channel_sums_kernel(const ChannelParts parts, Out* first, Out* second) {
  const int group = static_cast<int>(blockIdx.x);
  const int kind = static_cast<int>(blockIdx.y);
  const int threads = static_cast<int>(blockDim.x);
  const float* halves = parts.at(kind, group, 0);
  double sums[4] = {};
#pragma unroll kLoadsInFlight
  for (int half = thread_index(); half < 2 * parts.parts; half += threads) {
    const float4 terms = load_four(halves + int64_t{half} * 4);
    sums[0] += terms.x;
    sums[1] += terms.y;
    sums[2] += terms.z;
    sums[3] += terms.w;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const double sum = sum_over_warp<2>(sums[i]);
    const int slot = warp_index() * kGroup + lane_index() * 4 + i;
    if (lane_index() < 2) ptx::store_shared(slot * sizeof(double), sum);
  }
  __syncthreads();
  if (thread_index() >= kGroup) return;
  double sum = 0;
  for (int warp = 0; warp < threads / kWarpSize; ++warp) {
    sum += ptx::load_shared<double>((warp * kGroup + thread_index()) * sizeof(double));
  }
  const int index = ((kind == 0 ? 0 : parts.groups) + group) * kGroup + thread_index();
  if (kind != 2) first[index] = static_cast<Out>(sum);
  if (kind != 1 && second != nullptr) second[index] = static_cast<Out>(sum);
}

template <class Out>
void launch_channel_sums(const Queue& queue, const ChannelParts& parts, Out* first, Out* second) {
  if (parts.kinds == 0) return;
  const int warps =
      std::min(divide_up(2 * parts.parts, kLoadsInFlight * kWarpSize), kMostThreads / kWarpSize);
  const int shared_bytes = warps * kGroup * static_cast<int>(sizeof(double));
  const Launch size{dim3(parts.groups, parts.kinds), warps * kWarpSize, shared_bytes};
  launch<finish_channel_sums_kernel<Out>>(queue, size, parts, first, second);
}

__global__ void __launch_bounds__(kMostThreads, 1)
    finish_splits_kernel(const float* parts, int splits, int64_t count, float* out) {
  const int warps = static_cast<int>(blockDim.x) / kWarpSize;
  const int64_t index = (int64_t{blockIdx.x} * kWarpSize + lane_index()) * 4;
  float4 sum{};
  if (index < count) {
#pragma unroll kLoadsInFlight
    for (int split = warp_index(); split < splits; split += warps) {
      add_to(sum, load_four(parts + split * count + index));
    }
  }
  ptx::store_shared(thread_index() * sizeof(float4), sum);
  __syncthreads();
  if (warp_index() != 0 || index >= count) return;
  for (int warp = 1; warp < warps; ++warp) {
    add_to(sum, ptx::load_shared<float4>((warp * kWarpSize + lane_index()) * sizeof(float4)));
  }
  store_four(out + index, sum);
}

}  // namespace

ChannelParts channel_parts(Queue& queue, int kinds, int channels, int parts) {
  return {queue.scratch<float>(channel_parts_bytes(kinds, channels, parts)), kinds,
          channels / kGroup, parts};
}

void finish_channel_sums(const Queue& queue, const ChannelParts& parts, double* first,
                         double* second) {
  launch_channel_sums(queue, parts, first, second);
}

void finish_channel_sums(const Queue& queue, const ChannelParts& parts, float* sums) {
  launch_channel_sums<float>(queue, parts, sums, nullptr);
}

float* split_destination(void* scratch, int splits, float* out) {
  return splits == 1 ? out : static_cast<float*>(scratch);
}

void finish_splits(const Queue& queue, const float* parts, int splits, int64_t count, float* out) {
  if (splits == 1) return;
  const int threads =
      std::min(divide_up(splits, kLoadsInFlight) * kWarpSize, static_cast<int>(kMostThreads));
  const auto blocks = static_cast<unsigned>(divide_up(count, 4 * kWarpSize));
  launch<finish_splits_kernel>(queue, {blocks, threads, threads * static_cast<int>(sizeof(float4))},
                               parts, splits, count, out);
}

}  // namespace simclr::cuda
