// The loads of Hopper's Tensor Memory Accelerator. tma.cpp also has the driver's encoder of tensor
// maps, for 16-bit tensors of rank 4 in rows of 128 bytes under the 128-byte swizzle.
//
// A copy's bytes arrive at once, but shared memory lets nobody read them before the wait.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

namespace cuda_on_cpu {

void tma_load_4d(uint32_t offset, const CUtensorMap& encoded, const std::array<int, 4>& corner,
                 uint32_t mbarrier);
void tma_load_bytes(uint32_t offset, const void* source, int bytes, uint32_t mbarrier);

}  // namespace cuda_on_cpu
