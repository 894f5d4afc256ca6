// The last bias of a head whose outputs are not normalised, such as a classifier's logits.
#pragma once

#include "kernels/ops/common.h"

namespace simclr {

// out = projection + bias
struct BiasAdd {
  Tensor projection;  // kF32 [rows, 1, 1, D]
  std::span<const float> bias;
  std::span<float> out;  // [rows, D]

  static constexpr const char* kName = "bias add";
  OpCost cost() const { return {0, bytes_of(projection, out)}; }
};
SIMCLR_DECLARE_KERNELS(BiasAdd)

struct BiasAddBackward {
  std::span<const float> out_gradient;
  Tensor projection_gradient;      // out: out_gradient, rounded to the activation type
  std::span<float> bias_gradient;  // out: the column sums of out_gradient

  static constexpr const char* kName = "bias add";
  OpCost cost() const { return {0, bytes_of(out_gradient, projection_gradient)}; }
};
SIMCLR_DECLARE_KERNELS(BiasAddBackward)
SIMCLR_DECLARE_SCRATCH(BiasAddBackward)

}  // namespace simclr
