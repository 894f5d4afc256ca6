#pragma once

#include "app/objectives/objective.h"

namespace simclr {

// What the objectives on the tiled contrastive loss share: negatives from all ranks. Each rank
// gathers all unit vectors, and then every row's logsumexp, which is enough for the exact gradient
// of its own rows. kernels/ops/contrastive.h has the formula.
//
// The loss takes rows in pairs. Local crops are further pairs that have their image's number as a
// label, so all views of an image are each other's positives.
class ContrastiveLoss : public Objective {
 public:
  struct Variant {
    bool uses_labels = false;  // all views of a class are each other's positives
    bool positives_in_denominator = true;
  };

  ContrastiveLoss(const ObjectiveConfig& config, Variant variant)
      : config_(config), variant_(variant) {}

  ObjectiveSpec spec() const override;
  void schedule(double progress, StepScalars& scalars) const override;
  LossBuffers plan(Memory& memory, const BatchShares& shares, int width) override;
  void forward_backward(const LossContext& context) const override;

 private:
  int views_per_image() const { return 2 + config_.views.local_crops; }
  std::vector<int32_t> image_of_each_pair(const BatchShares& shares) const;

  ObjectiveConfig config_;
  Variant variant_;

  LossShape shape_;
  std::vector<int64_t> image_bounds_;
  std::vector<int64_t> row_bounds_;
  std::vector<int64_t> value_bounds_;
  std::span<float> z_;
  std::span<float> dz_;
  std::span<float> logsumexp_;
  std::span<double> totals_;
  std::span<int32_t> labels_;  // of all ranks
  std::span<float> positive_counts_;
};

}  // namespace simclr
