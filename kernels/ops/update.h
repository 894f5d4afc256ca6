// The optimizer step.
#pragma once

#include "kernels/math/update_rules.h"
#include "kernels/ops/common.h"

namespace simclr {

// One optimizer step over flat buffers; kernels/math/update_rules.h has the formulas. A first pass
// takes each chunk's norms, then `advance` moves the state on, and unless it found a non-finite
// gradient a second pass changes the weights. Gradients are left as they are.
struct Update {
  UpdateRule rule;
  std::span<const UpdateChunk> chunks;
  std::span<ChunkNorms> norms;  // scratch, one per chunk
  const UpdateScalars* scalars = nullptr;
  UpdateState* state = nullptr;
  std::span<const float> gradients;  // times state->loss_scale
  std::span<float> weights;
  std::span<float> first_moments;
  std::span<float> second_moments;  // empty unless has_second_moment(rule.optimizer)
  Tensor low_precision;             // out: the new weights, rounded; absent at kF32

  static constexpr const char* kName = "update";
  // Two passes over gradients and weights; then weights and moments are written back.
  OpCost cost() const {
    return {0, bytes_of(weights, low_precision) +
                   2 * bytes_of(gradients, weights, first_moments, second_moments)};
  }
};
SIMCLR_DECLARE_KERNELS(Update)

}  // namespace simclr
