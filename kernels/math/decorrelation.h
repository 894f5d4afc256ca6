// VICReg and Barlow Twins, one column at a time.
//
// X is the B x D projections of one view and Y those of the other, centred over the batch, and for
// Barlow Twins also scaled to unit variance. Both losses need the squares of a D x D matrix X^T Z,
// where Z is X for VICReg and Y for Barlow Twins. With P = (Z Z^T) X, the squares of that matrix's
// row j add up to the sum over i of X_ij P_ij, and their total has the gradient 2 P at a fixed Z.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/math/norm.h"

namespace simclr {

inline constexpr double kVicregEpsilon = 1e-4;

enum class DecorrelationKind : uint8_t { kVicreg, kBarlow };

struct DecorrelationRule {
  DecorrelationKind kind = DecorrelationKind::kVicreg;
  double images = 0;      // B
  double dimensions = 0;  // D, without padding
  double invariance = 1;  // the weights of the loss's terms; Barlow Twins has only the last
  double variance = 0;
  double covariance = 0;
};

// Each has a value for every padded column, summed over the global batch.
struct DecorrelationSums {
  const double* raw;          // of the projections that became X
  const double* raw_squares;  // of those
  const double* other_raw;    // of the projections that became Y
  const double* cross;        // of X Y
  const double* products;     // of X P
};

struct DecorrelationTerms {
  float product;
  float own;
  float other;
  float constant;
};

// Of a column's projections about their mean.
SIMCLR_HOST_DEVICE double centred_squares(const DecorrelationRule& rule,
                                          const DecorrelationSums& sums, int j) {
  const double squares = sums.raw_squares[j] - sums.raw[j] * sums.raw[j] / rule.images;
  return squares < 0 ? 0 : squares;
}

SIMCLR_HOST_DEVICE double vicreg_stddev(const DecorrelationRule& rule, double squares) {
  return sqrt(squares / (rule.images - 1) + kVicregEpsilon);
}

// The gradient at the projections, through the centring and the scaling. A padded column has
// only zeros, and so has its gradient.
SIMCLR_HOST_DEVICE DecorrelationTerms decorrelation_terms(const DecorrelationRule& rule,
                                                          const DecorrelationSums& sums, int j) {
  const double b = rule.images;
  const double squares = centred_squares(rule, sums, j);
  if (rule.kind == DecorrelationKind::kBarlow) {
    const double diagonal = sums.cross[j] / b;
    const double product = 2 * rule.covariance / (b * b);
    const double other = 2 * (diagonal - 1 - rule.covariance * diagonal) / b;
    const double own = -(product * sums.products[j] + other * sums.cross[j]) / b;
    const double scale = 1 / sqrt(squares / b + kNormEpsilon);
    return {static_cast<float>(scale * product), static_cast<float>(scale * own),
            static_cast<float>(scale * other), 0};
  }
  const double d = rule.dimensions;
  const double stddev = vicreg_stddev(rule, squares);
  const double pull = 2 * rule.invariance / (b * d);
  const double hinge = stddev < 1 ? rule.variance / (2 * d * (b - 1) * stddev) : 0;
  const double product = 4 * rule.covariance / (d * (b - 1) * (b - 1));
  return {static_cast<float>(product), static_cast<float>(pull - hinge - product * squares),
          static_cast<float>(-pull),
          static_cast<float>(pull * (sums.raw[j] - sums.other_raw[j]) / b)};
}

}  // namespace simclr
