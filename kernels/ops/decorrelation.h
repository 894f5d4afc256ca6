// The gradient of VICReg or Barlow Twins for one of the two views, with no D x D matrix.
// kernels/math/decorrelation.h has the formulas.
#pragma once

#include "kernels/math/decorrelation.h"
#include "kernels/ops/matrix.h"

namespace simclr {

// With t = decorrelation_terms(rule, sums, j) for column j,
//
//   gradient = loss_scale * (t.product * product + t.own * own + t.other * other + t.constant)
struct DecorrelationGradient {
  DecorrelationRule rule;
  DecorrelationSums sums;
  Matrix own;  // this rank's rows of X, Y and P
  Matrix other;
  Matrix product;
  const UpdateState* state = nullptr;  // for its loss_scale
  Matrix gradient;                     // out; may be `product`

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {0, bytes_of(own, other, product, gradient)}; }
};
SIMCLR_DECLARE_KERNELS(DecorrelationGradient)

}  // namespace simclr
