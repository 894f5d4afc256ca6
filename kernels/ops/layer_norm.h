// Layer normalisation of each row of the residual stream.
#pragma once

#include "kernels/ops/common.h"

namespace simclr {

inline constexpr int kWidestLayerNorm = 2048;

// What the forward pass keeps of a row.
struct RowStatistics {
  float mean;
  float inverse_stddev;  // 1 / sqrt(variance + epsilon)
};

// y = (x - mean) * inverse_stddev * weight + bias. The variance is the biased one, and is summed
// about the mean, since some trained models have rows with a few very large values.
struct LayerNorm {
  Tensor x;  // kF32
  std::span<const float> weight;
  std::span<const float> bias;
  float epsilon = 0;
  Tensor y;                             // out
  std::span<RowStatistics> statistics;  // out, one per row

  static constexpr const char* kName = "layer norm";
  OpCost cost() const { return {0, bytes_of(x, y)}; }
};
SIMCLR_DECLARE_KERNELS(LayerNorm)

struct LayerNormBackward {
  Tensor x;
  std::span<const float> weight;
  std::span<const RowStatistics> statistics;
  Tensor dy;
  Tensor skip;                       // kF32, and added to dx; absent, or dx itself
  Tensor dx;                         // out, kF32
  std::span<float> weight_gradient;  // out
  std::span<float> bias_gradient;    // out

  static constexpr const char* kName = "layer norm backward";
  OpCost cost() const { return {0, bytes_of(x, dy, skip, dx)}; }
};
SIMCLR_DECLARE_KERNELS(LayerNormBackward)
SIMCLR_DECLARE_SCRATCH(LayerNormBackward)

}  // namespace simclr
