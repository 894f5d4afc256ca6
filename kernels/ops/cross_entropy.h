// Softmax cross-entropy and its gradient.
#pragma once

#include "kernels/math/update_rules.h"
#include "kernels/ops/common.h"

namespace simclr {

// L_i = logsumexp(logits_i) - logits_i[label_i], over the first `classes` columns. There is one row
// per label, and at least one. A row with a negative label has no loss and a gradient of zero.
struct CrossEntropy {
  std::span<const float> logits;  // [rows, width], where the width is at least `classes`
  int classes = 0;
  std::span<const int32_t> labels;     // [rows], each below `classes`
  float weight = 1;                    // of a row in the gradient: 1 / (the global batch size)
  const UpdateState* state = nullptr;  // for its loss_scale; read only for a gradient
  // Out, or empty: [rows, width], that of loss_scale * weight * (the sum of L_i). Padding gets
  // zero.
  std::span<float> gradient;
  // Out, by LossTotal and without `weight`. A row is correct if its label's logit is strictly the
  // highest.
  std::span<double> totals;

  int rows() const { return static_cast<int>(labels.size()); }
  int width() const { return static_cast<int>(logits.size() / labels.size()); }

  static constexpr const char* kName = "cross entropy";
  OpCost cost() const { return {0, bytes_of(logits, gradient)}; }
};
SIMCLR_DECLARE_KERNELS(CrossEntropy)
SIMCLR_DECLARE_SCRATCH(CrossEntropy)

}  // namespace simclr
