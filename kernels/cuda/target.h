#pragma once

#include "kernels/tensor.h"

namespace simclr::cuda {

// All that the choice of kernels and grids depends on.
struct Target {
  DType type = DType::kBF16;  // of activations
  // No cp.async, k8 products and 64 KB of shared memory. True of a T4, and of kF16 on any GPU.
  bool turing = false;
  int multiprocessors = 1;
};

}  // namespace simclr::cuda
