// Sums in a fixed order: over a warp, over a block, and over the blocks of a launch.
//
// Sums over blocks take two launches. Each block of the first writes a part in float, and the
// second adds the parts, so nothing depends on the order in which blocks run.
#pragma once

#include "kernels/cuda/group.cuh"
#include "kernels/cuda/launch.cuh"

namespace simclr::cuda {

// Every lane gets the sum of the lanes that are congruent to it modulo kStride.
template <int kStride = 1, class T>
SIMCLR_DEVICE T sum_over_warp(T value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance >= kStride; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

template <class T, int kCount>
inline constexpr int kBlockSumBytes = kWarpSize* kCount* static_cast<int>(sizeof(T));

// Leaves the block's sums in the threads of its first warp. Uses the start of shared memory.
template <class T, int kCount>
SIMCLR_DEVICE void sum_over_block(T (&values)[kCount]) {
  const auto slot = [](int i, int warp) { return (i * kWarpSize + warp) * sizeof(T); };
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const T sum = sum_over_warp(values[i]);
    if (lane_index() == 0) ptx::store_shared(slot(i, warp_index()), sum);
  }
  __syncthreads();
  if (warp_index() != 0) return;
  const bool is_warp = lane_index() * kWarpSize < static_cast<int>(blockDim.x);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = sum_over_warp(is_warp ? ptx::load_shared<T>(slot(i, lane_index())) : T{0});
  }
}

// Per-channel sums of up to three kinds, laid out as [kind][channel group][part][8] so that the
// second launch reads contiguously. No kinds means that no sums are wanted.
struct ChannelParts {
  float* data = nullptr;
  int kinds = 0;
  int groups = 0;
  int parts = 0;

  SIMCLR_DEVICE float* at(int kind, int group, int part) const {
    return data + (int64_t{kind * groups + group} * parts + part) * kGroup;
  }
};

ChannelParts channel_parts(Queue& queue, int kinds, int channels, int parts);

// Adds the parts in double. `first` gets kinds 0 and 1; `second`, if given, gets kinds 0 and 2.
void finish_channel_sums(const Queue& queue, const ChannelParts& parts, double* first,
                         double* second = nullptr);
// The same for one kind, rounded to float.
void finish_channel_sums(const Queue& queue, const ChannelParts& parts, float* sums);

// A block's threads as a table: the members of a column hold sums of the same channel group.
// Threads beyond the table have a member of `members` or more.
struct SumTable {
  int column;
  int columns;
  int member;
  int members;
  int first_group;
};

SIMCLR_HOST_DEVICE constexpr int sum_table_bytes(int kinds, int threads) {
  return kinds * threads * static_cast<int>(sizeof(Group));
}

// The whole block calls this once, with sum_table_bytes() free at the offset `shared`.
template <int kKinds>
SIMCLR_DEVICE void store_channel_part(const Group (&sums)[kKinds], const SumTable& table,
                                      uint32_t shared, const ChannelParts& parts, int part) {
  if (parts.kinds == 0) return;
  const auto slot = [&](int plane, int member, int column) {
    return shared + ((plane * table.members + member) * table.columns + column) * sizeof(float4);
  };
#pragma unroll
  for (int plane = 0; plane < 2 * kKinds; ++plane) {
    if (plane < 2 * parts.kinds && table.member < table.members) {
      ptx::store_shared(slot(plane, table.member, table.column), sums[plane / 2].half(plane % 2));
    }
  }
  __syncthreads();
  const int group = table.first_group + table.column;
  if (table.member >= table.members || group >= parts.groups) return;
  for (int plane = table.member; plane < 2 * parts.kinds; plane += table.members) {
    float4 sum{};
    for (int member = 0; member < table.members; ++member) {
      add_to(sum, ptx::load_shared<float4>(slot(plane, member, table.column)));
    }
    store_four(parts.at(plane / 2, group, part) + plane % 2 * 4, sum);
  }
}

// Where a kernel writes [splits][count] floats whose sum belongs in `out`: `out` itself if there
// is one split. The count is a multiple of 4.
float* split_destination(void* scratch, int splits, float* out);
void finish_splits(const Queue& queue, const float* parts, int splits, int64_t count, float* out);

}  // namespace simclr::cuda
