// Products on hopper/gather.cuh that end as a convolution's passes do. The fused batch norm has
// such products too.
#pragma once

#include <array>

#include "kernels/cuda/hopper/pack.cuh"

namespace simclr::cuda {

// out = relu(product + residual * scales + shifts). Any pointer but `out` may be null.
struct ResidualRelu {
  void* out = nullptr;
  bool as_float = false;
  uint8_t* mask = nullptr;
  const void* residual = nullptr;
  const float* scales = nullptr;
  const float* shifts = nullptr;
  bool relu = true;
};

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, std::array<const void*, 2> sources,
                   const GatherWeights& weights, const ResidualRelu& ending);

// Two terms must have the same scales.
void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, std::array<const void*, 2> sources,
                   const GatherWeights& weights, const Tensor& dx, const Tensor& skip,
                   const ReluBackward& relu_backward);

}  // namespace simclr::cuda
