#include "app/objectives/objective.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/util/text.h"

namespace simclr {

void LossOptions::declare(OptionSet& options) {
  options.number("temperature", temperature, at_least(1e-4, 1e4),
                 "Temperature of the contrastive loss");
  options
      .number("teacher-momentum", teacher_momentum, kProbability,
              "Momentum of the teacher's moving average at the start. It rises to 1 along a cosine")
      .by_default("0.996 for dino, 0.99 for byol and mocov3");
  options.number("teacher-temperature", teacher_temperature, at_least(1e-4, 1e4),
                 "Temperature of dino's teacher; --temperature is that of its student");
  options.number(
      "teacher-warmup-epochs", teacher_warmup_epochs, at_least(0, 1e6),
      "Epochs over which the temperature of dino's teacher moves from 0.04 to its value");
  options
      .number("invariance-weight", invariance_weight, at_least(0, 1e6),
              "Weight of vicreg's distance between the two views")
      .by_default("25");
  options
      .number("variance-weight", variance_weight, at_least(0, 1e6),
              "Weight of vicreg's hinge on each dimension's standard deviation")
      .by_default("25");
  options
      .number("covariance-weight", covariance_weight, at_least(0, 1e6),
              "Weight of the off-diagonal terms of vicreg and barlow")
      .by_default("1 for vicreg, 0.0051 for barlow");
}

Collapse loss_at_chance(double chance, std::string_view formula, double margin) {
  return {.value = chance,
          .below = margin * chance,
          .above = INFINITY,
          .state = fmt::format("the loss has stayed at chance, {} = {:.3f}", formula, chance),
          .cures =
              "the model is not learning: look at the views with trainer preview, or try "
              "another --lr"};
}

void BatchShares::require_image_on_each_rank() const {
  if (images() >= ranks()) return;
  throw InputError(
      fmt::format("--batch-size {} is over all ranks, and leaves some of the {} without an "
                  "image; raise it or use fewer ranks",
                  images(), ranks()));
}

std::vector<double> Objective::metrics(std::span<const double> totals, double terms) const {
  std::vector<double> means(totals.begin(), totals.end());
  for (double& mean : means) mean /= terms;
  return means;
}

Defaults ObjectiveEntry::defaults_for(bool is_vit) const {
  Defaults all = defaults;
  std::ranges::copy(is_vit ? vit_defaults : resnet_defaults, std::back_inserter(all));
  return all;
}

bool ObjectiveEntry::has_default(std::string_view option) const {
  return std::ranges::any_of(
      std::array{&defaults, &resnet_defaults, &vit_defaults}, [&](const Defaults* list) {
        return std::ranges::count(*list, option, &Defaults::value_type::first) > 0;
      });
}

bool ObjectiveEntry::ignores(std::string_view option) const {
  return !has_default(option) &&
         is_among(option,
                  {"temperature", "teacher-momentum", "teacher-temperature",
                   "teacher-warmup-epochs", "invariance-weight", "variance-weight",
                   "covariance-weight", "pred-hidden", "prototypes", "freeze-prototypes-epochs"});
}

}  // namespace simclr
