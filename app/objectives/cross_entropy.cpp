// Supervised classification, for fine-tuning. The head's outputs are the logits of one view per
// image. An image without a label adds nothing, but still counts in the mean.
#include <algorithm>

#include "app/objectives/objective.h"

namespace simclr {
namespace {

class Classification final : public Objective {
 public:
  explicit Classification(const ObjectiveConfig& config) : config_(config) {}

  ObjectiveSpec spec() const override {
    return {.views = {{config_.view_size, {config_.augment}}},
            .random_purpose = Purpose::kFineTuningViews,
            .needs_labels = true};
  }

  LossBuffers plan(Memory& memory, const BatchShares& shares, int width) override {
    is_idle_ = shares.owned() == 0;
    const int64_t count = int64_t{std::max(shares.owned(), 1)} * width;
    logits_ = {width, memory.array<float>(Use::kLoss, count),
               memory.array<float>(Use::kLoss, count)};
    totals_ = memory.array<double>(Use::kLoss, kLossTotals);
    return {{logits_}, totals_, static_cast<double>(shares.images())};
  }

  void forward_backward(const LossContext& context) const override {
    if (is_idle_) {
      context.backend.run(Zero{std::as_writable_bytes(totals_)});
      context.backend.run(Zero{std::as_writable_bytes(logits_.gradients)});
    } else {
      context.backend.run(CrossEntropy{
          .logits = logits_.values,
          .classes = config_.outputs,
          .labels = context.labels,
          .weight = 1.0F / static_cast<float>(config_.batch_size),
          .state = context.state,
          .gradient = context.state != nullptr ? logits_.gradients : std::span<float>(),
          .totals = totals_});
    }
    context.collectives.all_reduce(totals_, Scope::kWorld);
  }

 private:
  ObjectiveConfig config_;
  bool is_idle_ = false;
  Embeddings logits_;
  std::span<double> totals_;
};

}  // namespace

ObjectiveEntry cross_entropy_objective() {
  return {"cross-entropy", "classification", make_objective<Classification>};
}

}  // namespace simclr
