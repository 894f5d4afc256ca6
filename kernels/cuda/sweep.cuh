// A thread's place in a Sweep.
#pragma once

#include "kernels/cuda/plan.h"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {

inline Launch sweep_launch(const Sweep& sweep, int kinds_of_sums = 0) {
  return {dim3(sweep.blocks_across * sweep.blocks_down), kSweepThreads,
          sum_table_bytes(kinds_of_sums, kSweepThreads)};
}

// Its pixels are first, first + stride, ... below `end`. An idle thread has none, and channel 0.
struct SweepThread {
  SumTable table;
  int part;
  int channel;
  int channels;
  int first;
  int stride;
  int end;

  SIMCLR_DEVICE explicit SweepThread(const Sweep& sweep) {
    const int block = static_cast<int>(blockIdx.x);
    table = {thread_index() % sweep.columns, sweep.columns, thread_index() / sweep.columns,
             sweep.members, block % sweep.blocks_across * sweep.columns};
    part = block / sweep.blocks_across;
    const int own_channel = (table.first_group + table.column) * kGroup;
    const bool active = table.member < table.members && own_channel < sweep.channels;
    channel = active ? own_channel : 0;
    channels = sweep.channels;
    first = part * sweep.members + table.member;
    stride = sweep.blocks_down * sweep.members;
    end = active ? sweep.pixels : 0;
  }

  SIMCLR_DEVICE int64_t offset(int pixel) const { return int64_t{pixel} * channels + channel; }

  // Its channels of one row of a [rows][channels] table, such as a norm's statistics.
  SIMCLR_DEVICE Group constants(const float* rows, int row) const {
    return load_group(rows + offset(row));
  }

  template <int kKinds>
  SIMCLR_DEVICE void store_sums(const Group (&sums)[kKinds], const ChannelParts& parts) const {
    store_channel_part(sums, table, 0, parts, part);
  }
};

}  // namespace simclr::cuda
