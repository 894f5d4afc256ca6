#pragma once

#include "kernels/tensor.h"

namespace simclr::cuda {

// What the blocks on one multiprocessor have to share.
struct MultiprocessorLimits {
  int threads = 0;
  int blocks = 0;
  int shared_bytes = 0;
  int reserved_shared_bytes = 0;  // which CUDA takes from it for each block
};

// All that the choice of kernels and grids depends on.
struct Target {
  DType type = DType::kBF16;  // of activations
  // No cp.async, and k8 products. True of a T4, and of kF16 on any GPU.
  bool turing = false;
  int multiprocessors = 1;
  MultiprocessorLimits limits;
};

}  // namespace simclr::cuda
