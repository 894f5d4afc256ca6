// The losses on whole batches as plain loops in double, written from their definitions. Matrices
// are dense, with a row for each image.
#pragma once

#include "tests/reference/reference.h"

namespace simclr::reference {

// Each column's sum, and then each column's sum of a * b.
Values column_sums(const Values& a, const Values& b, int columns);

struct ColumnMoments {
  Values means;
  Values variances;  // biased
};
ColumnMoments column_moments(const Values& x, int columns);
Values standardize(const Values& x, int columns, bool scales = true);
Values standardize_gradient(const Values& x, int columns, const Values& gradient);

// VICReg or Barlow Twins of two views' raw projections, through the D x D matrix. Columns from
// rule.dimensions on are padding.
double decorrelation_loss(const DecorrelationRule& rule, const Values& x, const Values& y);
// At x.
Values decorrelation_gradient(const DecorrelationRule& rule, const Values& x, const Values& y);

}  // namespace simclr::reference
