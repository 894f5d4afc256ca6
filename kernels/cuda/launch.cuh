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
void launch(const Queue& queue, const Launch& size, const Arguments&... arguments) {
  check(ptx::launch<kKernel>(size.grid, size.threads, size.shared_bytes, queue.stream(),
                             arguments...),
        "launching a kernel");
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

SIMCLR_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SIMCLR_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
SIMCLR_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

}  // namespace simclr::cuda
