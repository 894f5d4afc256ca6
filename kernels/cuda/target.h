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
  // Of the code that the GPU runs, as 80 for sm_80. A build may have only code for an older GPU.
  int architecture = 80;
  int multiprocessors = 1;
  MultiprocessorLimits limits;

  // No cp.async, no bf16, and k8 products.
  bool turing() const { return architecture < 80; }
};

}  // namespace simclr::cuda
