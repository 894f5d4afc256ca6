#pragma once

#include "app/objectives/paired_views.h"

namespace simclr {

// What VICReg and Barlow Twins share: statistics of the projections' columns over the whole batch.
// Each rank gathers all projections, and multiplies a few of its own rows at a time with them, so
// neither a D x D nor a B x B matrix is held. kernels/math/decorrelation.h has the formulas.
class DecorrelationLoss : public Objective {
 public:
  DecorrelationLoss(const ObjectiveConfig& config, DecorrelationKind kind);

  LossBuffers plan(Memory& memory, const BatchShares& shares, int width) override;
  void forward_backward(const LossContext& context) const override;

 protected:
  const ObjectiveConfig& config() const { return config_; }
  const DecorrelationRule& rule() const { return rule_; }
  // With this view as X, within the totals or a copy of them.
  DecorrelationSums sums_of(std::span<const double> totals, int view) const;

 private:
  // The totals are three ColumnSums, each of two halves. In units of the width:
  enum Offset : int { kRaw = 0, kCross = 4, kProducts = 6, kEnd = 10 };

  std::span<double> part(int first, int count) const {
    return totals_.subspan(first * own_.width, count * own_.width);
  }

  ObjectiveConfig config_;
  DecorrelationRule rule_;
  Embeddings own_;  // P takes the place of the gradients until they are made from it
  std::vector<int64_t> bounds_;
  std::span<float> all_;  // X and Y, of all ranks
  std::span<float> own_of_all_;
  Chunks chunks_;
  std::span<float> similarities_;  // a chunk's rows of Z Z^T
  std::span<double> totals_;
};

}  // namespace simclr
