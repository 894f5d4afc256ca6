// VICReg (Bardes, Ponce and LeCun, arXiv 2105.04906), as the authors' code has it. For the two
// views' projections X and Y, of B x D:
//
//   L = 25 I + 25 (V(X) + V(Y)) / 2 + C(X) + C(Y)
//
// I is the mean of (X - Y)^2, V the mean over the columns of max(0, 1 - sqrt(variance + 1e-4)), and
// C the sum of the squared covariances between different columns, over D.
#include "app/objectives/decorrelation.h"
#include "app/objectives/shared_defaults.h"

namespace simclr {
namespace {

class Vicreg final : public DecorrelationLoss {
 public:
  explicit Vicreg(const ObjectiveConfig& config)
      : DecorrelationLoss(config, DecorrelationKind::kVicreg) {}

  ObjectiveSpec spec() const override {
    return {.views = config().view_groups(),
            .metrics = {"loss", "invariance", "variance", "covariance"},
            .collapses = {{.metric = 2,
                           .value = 1 - std::sqrt(kVicregEpsilon),
                           .below = 0.02,
                           .above = INFINITY,
                           .state = "the variance term has stayed near 0.99, its value when all "
                                    "images get the same embedding",
                           .cures = "the model has collapsed: raise --variance-weight, or try "
                                    "another --lr"}},
            .divergence_advice = "Lower --lr, or raise --warmup-epochs"};
  }

  std::vector<double> metrics(std::span<const double> totals, double images) const override {
    double invariance = 0;
    double variance = 0;
    double covariance = 0;
    for (int view = 0; view < kPair; ++view) {
      const DecorrelationSums sums = sums_of(totals, view);
      for (int j = 0; j < config().outputs; ++j) {
        const double squares = centred_squares(rule(), sums, j);
        const double shift = sums.raw[j] - sums.other_raw[j];
        invariance += squares - sums.cross[j] + shift * shift / (kPair * images);
        variance += std::max(1 - vicreg_stddev(rule(), squares), 0.0);
        covariance += sums.products[j] - squares * squares;
      }
    }
    invariance /= images * rule().dimensions;
    variance /= kPair * rule().dimensions;
    covariance /= (images - 1) * (images - 1) * rule().dimensions;
    return {rule().invariance * invariance + rule().variance * variance +
                rule().covariance * covariance,
            invariance, variance, covariance};
  }
};

}  // namespace

ObjectiveEntry vicreg_objective() {
  return {.name = "vicreg",
          .summary = "VICReg, with variance, invariance and covariance terms",
          .make = make_objective<Vicreg>,
          .defaults = with_byol_views({{"head-layers", "3"},
                                       {"proj-hidden", "8192"},
                                       {"proj-dim", "8192"},
                                       {"invariance-weight", "25"},
                                       {"variance-weight", "25"},
                                       {"covariance-weight", "1"},
                                       {"final-lr-fraction", "0.001"}}),
          .resnet_defaults = lars_at("0.2", {{"zero-init-residual", "true"}}),
          .vit_defaults = adamw_for_vits(),
          .head = {.ending = HeadEnding::kNothing}};
}

}  // namespace simclr
