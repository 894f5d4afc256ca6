#include "app/objectives/contrastive.h"

#include <fmt/format.h>

namespace simclr {
namespace {

constexpr int kViews = 2;
constexpr int kTemperature = 0;  // among the step's scalars

}  // namespace

ObjectiveSpec ContrastiveLoss::spec() const {
  const int views = views_per_image();
  const int left_out = variant_.positives_in_denominator ? 1 : views;
  return {.views = config_.view_groups(),
          .normalizes = true,
          .needs_labels = variant_.uses_labels,
          // With one dominant class, even the best loss is close to chance.
          .collapses = {loss_at_chance(std::log(views * config_.batch_size - left_out),
                                       fmt::format("ln({}B - {})", views, left_out),
                                       variant_.uses_labels ? 0.001 : 0.01)},
          .divergence_advice = "Lower --lr, or raise --warmup-epochs or --temperature"};
}

void ContrastiveLoss::schedule(double /*progress*/, StepScalars& scalars) const {
  scalars.objective[kTemperature] = static_cast<float>(config_.loss.temperature);
}

// A rank's rows are the global views of all its images, and then their local crops.
std::vector<int32_t> ContrastiveLoss::image_of_each_pair(const BatchShares& shares) const {
  std::vector<int32_t> images;
  for (int rank = 0; rank < shares.ranks(); ++rank) {
    for (const int pairs : {1, config_.views.local_crops / kViews}) {
      for (int64_t image = shares.bounds[rank]; image < shares.bounds[rank + 1]; ++image)
        images.insert(images.end(), pairs, static_cast<int32_t>(image));
    }
  }
  return images;
}

LossBuffers ContrastiveLoss::plan(Memory& memory, const BatchShares& shares, int width) {
  shares.require_image_on_each_rank();
  const int views = views_per_image();
  if (views % kViews != 0) {
    throw InputError(
        fmt::format("a contrastive loss takes views in pairs, so it needs an even number of "
                    "--local-crops, not {}",
                    config_.views.local_crops));
  }
  shape_ = {views * shares.images(), width, views * shares.first(), views * shares.owned()};
  image_bounds_ = shares.bounds;
  row_bounds_ = shares.scaled(views);
  value_bounds_ = shares.scaled(int64_t{views} * width);
  z_ = memory.array<float>(Use::kLoss, int64_t{shape_.rows} * width);
  dz_ = memory.array<float>(Use::kLoss, int64_t{shape_.owned} * width);
  logsumexp_ = memory.array<float>(Use::kLoss, shape_.rows);
  totals_ = memory.array<double>(Use::kLoss, kLossTotals);
  if (variant_.uses_labels) labels_ = memory.array<int32_t>(Use::kLoss, shares.images());
  if (views > kViews) labels_ = uploaded<int32_t>(memory, image_of_each_pair(shares), Use::kLoss);
  if (!labels_.empty()) positive_counts_ = memory.array<float>(Use::kLoss, shape_.owned);
  const Embeddings own{width, z_.subspan(value_bounds_[shares.rank], dz_.size()), dz_,
                       memory.array<float>(Use::kLoss, shape_.owned)};
  const int global_rows = kViews * shares.owned();
  std::vector<Embeddings> groups{own.rows(0, global_rows)};
  if (views > kViews) groups.push_back(own.rows(global_rows, shape_.owned - global_rows));
  return {groups, totals_, static_cast<double>(shape_.rows), z_};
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
