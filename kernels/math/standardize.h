// Standardize and its gradient, one column at a time.
#pragma once

#include "kernels/math/norm.h"

namespace simclr {

// The means behind a ColumnSums of a with b.
struct ColumnMeans {
  const double* sums;
  int columns;
  double inverse_count;

  SIMCLR_HOST_DEVICE double of_values(int j) const { return sums[j] * inverse_count; }
  SIMCLR_HOST_DEVICE double of_products(int j) const { return sums[columns + j] * inverse_count; }

  // These two are for a matrix with itself.
  SIMCLR_HOST_DEVICE ChannelMoments moments(int j) const {
    return moments_of_means(of_values(j), of_products(j));
  }
  SIMCLR_HOST_DEVICE float invstd(int j) const {
    return static_cast<float>(1 / sqrt(moments(j).variance + kNormEpsilon));
  }
};

}  // namespace simclr
