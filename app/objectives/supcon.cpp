// Supervised contrastive learning (Khosla et al., arXiv 2004.11362). The positives p are all other
// views of the same class, and an image without a label is a class of its own:
//
//   L_i = log sum over j != i of exp(s_ij) - mean over p of s_ip
//
// The authors' code also multiplies the loss by temperature / 0.07, and this does not.
#include "app/objectives/contrastive.h"

namespace simclr {
namespace {

struct SupCon final : ContrastiveLoss {
  explicit SupCon(const ObjectiveConfig& config) : ContrastiveLoss(config, {.uses_labels = true}) {}
};

}  // namespace

ObjectiveEntry supcon_objective() {
  return {"supcon",
          "supervised contrastive learning, which needs labels",
          make_objective<SupCon>,
          {{"temperature", "0.1"}, {"crop-min-scale", "0.2"}, {"blur-prob", "0"}}};
}

}  // namespace simclr
