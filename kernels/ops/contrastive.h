// The tiled contrastive loss, which never stores the matrix of similarities.
//
// Rows 2i and 2i + 1 of z are the two views of image i, and s_ij = z_i . z_j / temperature. The
// positives of a row are the other rows of its class, and the rest are its negatives. Its loss is
//
//   L_i = logsumexp_i - (the mean of s_ip over its positives p)
//
// That is NT-Xent without labels, SupCon with them, and DCL when logsumexp omits the positives.
// Between the two passes, ranks all-gather `logsumexp` and nothing else.
#pragma once

#include "kernels/math/update_rules.h"
#include "kernels/ops/common.h"

namespace simclr {

// The unit vectors of all ranks, of which this rank owns a range.
struct LossShape {
  int rows = 0;
  int width = 0;
  int first_owned = 0;  // even
  int owned = 0;        // even

  double flops() const { return 2.0 * owned * rows * width; }
};
SIMCLR_DECLARE_SCRATCH(LossShape)

struct ContrastiveRule {
  // In the back end's memory, so that it can change between launches of a captured graph.
  const float* temperature = nullptr;
  // [rows / 2]: one per image of the global batch. An image with a negative label is a class of its
  // own, as is every image if this is empty.
  std::span<const int32_t> labels;
  // Whether logsumexp_i is over all j != i, or only over negatives. Then every row must have one.
  bool positives_in_denominator = true;
};

struct ContrastiveForward {
  LossShape shape;
  ContrastiveRule rule;
  std::span<const float> z;    // [rows, width], all-gathered
  std::span<float> logsumexp;  // [rows], of which the owned ones are written
  // Out, by LossTotal and over the owned rows. A row is correct if one of its positives scores
  // strictly higher than every negative.
  std::span<double> totals;
  // Out: [owned], each row's number of positives. May be empty if the backward pass won't read it.
  std::span<float> positive_counts;

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {shape.flops(), bytes_of(z)}; }
};
SIMCLR_DECLARE_KERNELS(ContrastiveForward)

// The gradient of loss_scale * (the mean loss of all rows) with respect to the owned rows.
struct ContrastiveBackward {
  LossShape shape;
  ContrastiveRule rule;
  std::span<const float> z;
  std::span<const float> logsumexp;    // [rows], all-gathered
  const UpdateState* state = nullptr;  // for its loss_scale
  std::span<float> dz;                 // out: [owned, width]
  // [owned], from the forward pass; read only with labels. A row's positives share its count, so
  // those of other ranks are not needed.
  std::span<const float> positive_counts;

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {2 * shape.flops(), bytes_of(z, dz)}; }
};
SIMCLR_DECLARE_KERNELS(ContrastiveBackward)

}  // namespace simclr
