// The emulator's version of kernels/cuda/ptx_tma.cuh.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "tests/cuda_on_cpu/mbarrier.h"
#include "tests/cuda_on_cpu/tma.h"

namespace simclr::cuda::ptx {

using cuda_on_cpu::mbarrier_arrive_expect_tx;
using cuda_on_cpu::mbarrier_arrive_warp;
using cuda_on_cpu::mbarrier_init;
using cuda_on_cpu::mbarrier_wait;
using cuda_on_cpu::tma_load_bytes;

inline bool elect_one() { return __shfl_sync(kAllLanes, threadIdx.x, 0) == threadIdx.x; }

inline void tma_load_4d(uint32_t offset, const CUtensorMap& map, int channel, int column, int row,
                        int image, uint32_t barrier) {
  cuda_on_cpu::tma_load_4d(offset, map, {channel, column, row, image}, barrier);
}

template <int kRegisters>
void setmaxnreg_decrease() {}

template <int kRegisters>
void setmaxnreg_increase() {}

}  // namespace simclr::cuda::ptx
