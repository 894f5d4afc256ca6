// Barlow Twins (Zbontar et al., arXiv 2103.03230). With c the correlations between the columns of
// one view's projections and those of the other's, over the whole batch:
//
//   L = sum over i of (c_ii - 1)^2 + 0.0051 * sum over i != j of c_ij^2
#include <fmt/format.h>

#include "app/objectives/decorrelation.h"
#include "app/objectives/shared_defaults.h"

namespace simclr {
namespace {

class BarlowTwins final : public DecorrelationLoss {
 public:
  explicit BarlowTwins(const ObjectiveConfig& config)
      : DecorrelationLoss(config, DecorrelationKind::kBarlow) {}

  ObjectiveSpec spec() const override {
    const double d = rule().dimensions;
    ObjectiveSpec result{
        .views = config().view_groups(),
        .metrics = {"loss", "invariance", "redundancy"},
        .collapses = {{.metric = 1,
                       .value = d,
                       .below = 0.02 * d,
                       .above = INFINITY,
                       .state =
                           fmt::format("the invariance term has stayed near {}, its value when "
                                       "the two views' embeddings are unrelated or constant",
                                       d),
                       .cures = "the model is not learning: look at the views with trainer "
                                "preview, or try another --lr"}},
        .divergence_advice = "Lower --lr, or raise --warmup-epochs"};
    if (d < 2) return result;
    result.collapses.push_back(
        {.metric = 2,
         .value = d * (d - 1),
         .below = 0.1 * d * (d - 1),
         .above = INFINITY,
         .state = "the redundancy term has stayed near D (D - 1), its value when all "
                  "dimensions say the same",
         .cures = "the model has collapsed: raise --covariance-weight or --batch-size"});
    return result;
  }

  std::vector<double> metrics(std::span<const double> totals, double images) const override {
    const DecorrelationSums sums = sums_of(totals, 0);
    double invariance = 0;
    double redundancy = 0;
    for (int j = 0; j < config().outputs; ++j) {
      const double diagonal = sums.cross[j] / images;
      invariance += (diagonal - 1) * (diagonal - 1);
      redundancy += sums.products[j] / (images * images) - diagonal * diagonal;
    }
    return {invariance + rule().covariance * redundancy, invariance, redundancy};
  }
};

}  // namespace

ObjectiveEntry barlow_objective() {
  return {.name = "barlow",
          .summary = "Barlow Twins, which decorrelates the embedding's dimensions",
          .make = make_objective<BarlowTwins>,
          .defaults = with_byol_views({{"head-layers", "3"},
                                       {"proj-hidden", "8192"},
                                       {"proj-dim", "8192"},
                                       {"covariance-weight", "0.0051"},
                                       {"final-lr-fraction", "0.001"}}),
          .resnet_defaults =
              lars_at("0.2", {{"bias-lr-scale", "0.024"}, {"zero-init-residual", "true"}}),
          .vit_defaults = adamw_for_vits(),
          .head = {.ending = HeadEnding::kNothing}};
}

}  // namespace simclr
