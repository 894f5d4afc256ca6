// The standardised features that the probe is fitted to, and its sums over all their rows.
#pragma once

#include "app/eval/device_matrix.h"
#include "app/eval/linear_classifier.h"

namespace simclr {

// A row is an image's features, each with a mean of 0 and a variance of 1, then a 1 for the bias,
// and then zeros. Weights and gradients are matrices of the same width, with a row per output.
//
// A block's sums are taken in fp32 on the device, and rounded to a grid on which the blocks' sums
// add up exactly. So the results have the same bits on any number of ranks.
class DesignMatrix {
 public:
  // Collective. No call has weights of more than `most_outputs` rows.
  DesignMatrix(EvalContext& context, Features features, int most_outputs);

  int features() const { return static_cast<int>(mean_.size()); }
  int width() const { return rows_.width; }
  int64_t count() const { return rows_.count; }

  // Chooses the rows, by their positions in the list, that cross_entropy() takes its means of.
  void select(const std::vector<bool>& used);

  // Collective. The mean cross-entropy, and its gradient unless that is empty.
  double cross_entropy(std::span<const float> weights, std::span<double> gradient) const;

  // Collective. Each row of `vectors` times the rows' covariance, which is estimated from about
  // `sample` of them.
  std::vector<double> times_covariance(std::span<const float> vectors, int64_t sample) const;

  // The head that gives the same logits for features as they were.
  LinearHead head(std::span<const float> weights) const;

 private:
  // Adds factors^T rows to `sums`.
  void add_weighted_rows(const Matrix& factors, const Matrix& rows, std::span<double> sums) const;

  EvalContext& context_;
  std::vector<double> mean_;
  std::vector<double> scale_;
  Features rows_;
  int slice_rows_;

  Memory memory_;
  DeviceBuffer staging_;
  DeviceBuffer weights_;
  DeviceBuffer logits_;
  DeviceBuffer factors_;
  DeviceBuffer transposed_factors_;
  DeviceBuffer sums_;
  Matrix identity_;
  std::span<float> host_sums_;
  std::span<double> totals_;
  std::span<UpdateState> state_;
  std::span<int32_t> labels_;  // of this rank's rows; kNoLabel where they are not selected
  int64_t selected_ = 0;       // on all ranks
  DeviceFeatures blocks_;
};

}  // namespace simclr
