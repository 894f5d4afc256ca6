#include "app/objectives/contrastive.h"

#include <fmt/format.h>

namespace simclr {
namespace {

constexpr int kViews = 2;
constexpr int kTemperature = 0;  // among the step's scalars

}  // namespace

ObjectiveSpec ContrastiveLoss::spec() const {
  const int left_out = variant_.positives_in_denominator ? 1 : kViews;
  return {.views = {{config_.view_size, {config_.augment, config_.augment}}},
          .normalizes = true,
          .needs_labels = variant_.uses_labels,
          .chance_loss = std::log(kViews * config_.batch_size - left_out),
          .chance_formula = fmt::format("ln(2B - {})", left_out),
          // With one dominant class, even the best loss is close to chance.
          .chance_margin = variant_.uses_labels ? 0.001 : 0.01,
          .divergence_advice = "Lower --lr, or raise --warmup-epochs or --temperature"};
}

void ContrastiveLoss::schedule(double /*progress*/, StepScalars& scalars) const {
  scalars.objective[kTemperature] = static_cast<float>(config_.loss.temperature);
}

LossBuffers ContrastiveLoss::plan(Memory& memory, const BatchShares& shares, int width) {
  if (shares.images() < shares.ranks()) {
    throw InputError(
        fmt::format("--batch-size {} is over all ranks, and leaves some of the {} without an "
                    "image; raise it or use fewer ranks",
                    shares.images(), shares.ranks()));
  }
  shape_ = {kViews * shares.images(), width, kViews * shares.first(), kViews * shares.owned()};
  image_bounds_ = shares.bounds;
  row_bounds_ = shares.scaled(kViews);
  value_bounds_ = shares.scaled(int64_t{kViews} * width);
  z_ = memory.array<float>(Use::kLoss, int64_t{shape_.rows} * width);
  dz_ = memory.array<float>(Use::kLoss, int64_t{shape_.owned} * width);
  logsumexp_ = memory.array<float>(Use::kLoss, shape_.rows);
  totals_ = memory.array<double>(Use::kLoss, kLossTotals);
  if (variant_.uses_labels) {
    labels_ = memory.array<int32_t>(Use::kLoss, shares.images());
    positive_counts_ = memory.array<float>(Use::kLoss, shape_.owned);
  }
  const Embeddings own{width, z_.subspan(value_bounds_[shares.rank], dz_.size()), dz_,
                       memory.array<float>(Use::kLoss, shape_.owned)};
  return {{own}, totals_, static_cast<double>(shape_.rows), z_};
}

void ContrastiveLoss::forward_backward(const LossContext& context) const {
  Backend& backend = context.backend;
  Collectives& collectives = context.collectives;
  if (variant_.uses_labels) {
    const std::span own = labels_.subspan(shape_.first_owned / kViews, shape_.owned / kViews);
    backend.run(Copy{std::as_writable_bytes(own), std::as_bytes(context.labels)});
    // An all-gather only copies, so any 32-bit type can travel as floats.
    collectives.all_gather({reinterpret_cast<float*>(labels_.data()), labels_.size()},
                           image_bounds_);
  }
  const ContrastiveRule rule{&context.scalars->objective[kTemperature], labels_,
                             variant_.positives_in_denominator};
  collectives.all_gather(z_, value_bounds_);
  backend.run(ContrastiveForward{shape_, rule, z_, logsumexp_, totals_, positive_counts_});
  collectives.all_gather(logsumexp_, row_bounds_);
  collectives.all_reduce(totals_, Scope::kWorld);
  if (context.state == nullptr) return;
  backend.run(
      ContrastiveBackward{shape_, rule, z_, logsumexp_, context.state, dz_, positive_counts_});
}

}  // namespace simclr
