// The tiled contrastive loss, which never stores the matrix of similarities.
#pragma once

#include "kernels/math/update_rules.h"
#include "kernels/ops/common.h"

namespace simclr {

// NT-Xent over `rows` unit vectors from all ranks, of which this rank owns a range. Rows 2i and
// 2i + 1 are the two views of image i, and s_ij = z_i . z_j / temperature.
struct LossShape {
  int rows = 0;
  int width = 0;
  int first_owned = 0;  // even
  int owned = 0;        // even

  double flops() const { return 2.0 * owned * rows * width; }
};
SIMCLR_DECLARE_SCRATCH(LossShape)

enum LossTotal : int { kLossSum, kCorrectCount, kLossTotals };

struct ContrastiveForward {
  LossShape shape;
  float temperature = 1;
  std::span<const float> z;    // [rows, width]
  std::span<float> logsumexp;  // [rows]; out for owned i: log of the sum over j != i of exp(s_ij)
  // Out, over owned rows: the sum of lse_i - s_i,partner, and the count of rows whose partner
  // scores strictly higher than every negative.
  std::span<double> totals;

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {shape.flops(), bytes_of(z)}; }
};
SIMCLR_DECLARE_KERNELS(ContrastiveForward)

// The gradient of loss_scale * (the mean loss of all rows) with respect to the owned rows.
struct ContrastiveBackward {
  LossShape shape;
  float temperature = 1;
  std::span<const float> z;
  std::span<const float> logsumexp;    // of all rows
  const UpdateState* state = nullptr;  // for its loss_scale
  std::span<float> dz;                 // out: [owned, width]

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {2 * shape.flops(), bytes_of(z, dz)}; }
};
SIMCLR_DECLARE_KERNELS(ContrastiveBackward)

}  // namespace simclr
