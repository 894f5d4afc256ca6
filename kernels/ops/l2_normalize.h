// The end of a projection head: the last bias, an optional ReLU, and scaling to unit norm.
#pragma once

#include "kernels/ops/common.h"

namespace simclr {

// u = projection + bias, through a ReLU if asked; z = u / max(|u|, kSmallestNorm).
struct L2Normalize {
  Tensor projection;  // kF32 [rows, 1, 1, D]
  std::span<const float> bias;
  bool relu = false;
  std::span<float> z;              // out
  std::span<float> inverse_norms;  // out, one per row

  static constexpr const char* kName = "L2 normalize";
  OpCost cost() const { return {0, bytes_of(projection, z)}; }
};
SIMCLR_DECLARE_KERNELS(L2Normalize)

inline constexpr float kSmallestNorm = 1e-12F;

// du = (dz - z (z . dz)) * inverse_norm, and zero where `relu` and z is not positive.
struct L2NormalizeBackward {
  std::span<const float> z;
  std::span<const float> inverse_norms;
  std::span<const float> dz;
  bool relu = false;
  Tensor projection_gradient;      // out: du
  std::span<float> bias_gradient;  // out: the column sums of du

  static constexpr const char* kName = "L2 normalize";
  OpCost cost() const { return {0, bytes_of(z, dz, projection_gradient)}; }
};
SIMCLR_DECLARE_KERNELS(L2NormalizeBackward)
SIMCLR_DECLARE_SCRATCH(L2NormalizeBackward)

}  // namespace simclr
