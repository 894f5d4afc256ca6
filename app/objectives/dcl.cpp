// Decoupled contrastive learning (Yeh et al., arXiv 2110.06848). It is NT-Xent without the positive
// p in the denominator, so the loss can be negative:
//
//   L_i = log sum over j != i, p of exp(s_ij) - s_ip
#include "app/objectives/contrastive.h"

namespace simclr {
namespace {

struct Dcl final : ContrastiveLoss {
  explicit Dcl(const ObjectiveConfig& config)
      : ContrastiveLoss(config, {.positives_in_denominator = false}) {}
};

}  // namespace

ObjectiveEntry dcl_objective() {
  return {.name = "dcl",
          .summary = "decoupled contrastive learning",
          .make = make_objective<Dcl>,
          .defaults = {{"temperature", "0.1"}},
          .takes_local_crops = true};
}

}  // namespace simclr
