// SimCLR (Chen et al., arXiv 2002.05709). NT-Xent, where p is the other view of the same image:
//
//   L_i = log sum over j != i of exp(s_ij) - s_ip
#include "app/objectives/contrastive.h"

namespace simclr {
namespace {

struct SimClr final : ContrastiveLoss {
  explicit SimClr(const ObjectiveConfig& config) : ContrastiveLoss(config, {}) {}
};

}  // namespace

ObjectiveEntry simclr_objective() {
  return {.name = "simclr",
          .summary = "the NT-Xent loss",
          .make = make_objective<SimClr>,
          .defaults = {{"temperature", "0.2"}},
          .takes_local_crops = true};
}

}  // namespace simclr
