// From run-time choices to kernel instantiations.
#pragma once

#include <stdexcept>

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/queue.h"

namespace simclr::cuda {

struct Launch {
  dim3 grid;
  int threads = 0;
  int shared_bytes = 0;
};

template <auto kKernel, class... Arguments>
cudaError_t try_launch(cudaStream_t stream, const Launch& size, const Arguments&... arguments) {
  constexpr int kSharedBytesWithoutAsking = 48 * 1024;
  if (size.shared_bytes > kSharedBytesWithoutAsking) {
    const cudaError_t status = cudaFuncSetAttribute(
        kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, size.shared_bytes);
    if (status != cudaSuccess) return status;
  }
  // Unlike <<< >>>, this reports on this launch alone, and not on some earlier call.
  cudaLaunchConfig_t config{};
  config.gridDim = size.grid;
  config.blockDim = dim3(size.threads);
  config.dynamicSmemBytes = size.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kKernel, arguments...);
}

template <auto kKernel, class... Arguments>
void launch(const Queue& queue, const Launch& size, const Arguments&... arguments) {
  check(try_launch<kKernel>(queue.stream(), size, arguments...), "launching a kernel");
}

// Calls `visit` with a value of the C++ type that stores `type`.
template <class Visit>
void with_element(DType type, const Visit& visit) {
  switch (type) {
    case DType::kF32:
      return visit(float{});
    case DType::kBF16:
      return visit(Bf16{});
    case DType::kF16:
      return visit(Half{});
    default:
      throw std::invalid_argument("activations must have a floating-point type");
  }
}

// The same for kBF16 and kF16.
template <class Visit>
void with_16_bit_element(DType type, const Visit& visit) {
  if (type == DType::kBF16) return visit(Bf16{});
  visit(Half{});
}

SIMCLR_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SIMCLR_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
SIMCLR_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

// For kernels in which each warp takes one row of a matrix. The last block may have spare warps.
inline constexpr int kRowsPerBlock = 4;
inline Launch warp_per_row(int rows) {
  return {dim3(divide_up(rows, kRowsPerBlock)), kRowsPerBlock * kWarpSize};
}
SIMCLR_DEVICE int warp_row() { return static_cast<int>(blockIdx.x) * kRowsPerBlock + warp_index(); }

}  // namespace simclr::cuda
