// Multinomial logistic regression on standardised, frozen features. L-BFGS minimises
//
//   the mean cross-entropy + l2 / 2 * |weights|^2
//
// which is scikit-learn's objective with C = 1 / (l2 * images).
#pragma once

#include "app/eval/linear_classifier.h"

namespace simclr {

struct Probe {
  LinearHead head;  // of the features as they were given
  double l2 = 0;
  double train_loss = 0;  // the mean cross-entropy
  double penalty = 0;     // the rest of the objective
  bool converged = false;
};

// Collective; the result has the same bits on any number of ranks. `labels` are those of the whole
// list. With an `l2` of 0 it is chosen by the cross-entropy of a held-out fifth of each class, and
// the probe is then fitted to all the images.
Probe fit_probe(EvalContext& context, Features features, std::span<const int32_t> labels,
                int classes, double l2, uint64_t seed);

}  // namespace simclr
