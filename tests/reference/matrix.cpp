#include "tests/reference/matrix.h"

#include <algorithm>
#include <cmath>

namespace simclr::reference {
namespace {

int width_of(const DecorrelationRule& rule, const Values& x) { return x.size() / rule.images; }

// a^T b / divisor
Values correlations(const Values& a, const Values& b, int columns, double divisor) {
  Values c(columns * columns);
  for (size_t i = 0; i < a.size(); ++i) {
    const size_t row = i - i % columns;
    for (int k = 0; k < columns; ++k) c[i % columns * columns + k] += a[i] * b[row + k] / divisor;
  }
  return c;
}

Values covariances(const DecorrelationRule& rule, const Values& x) {
  const int width = width_of(rule, x);
  const Values centred = standardize(x, width, false);
  return correlations(centred, centred, width, rule.images - 1);
}

Values cross_correlations(const DecorrelationRule& rule, const Values& x, const Values& y) {
  const int width = width_of(rule, x);
  return correlations(standardize(x, width), standardize(y, width), width, rule.images);
}

// The terms of VICReg that one view has by itself.
double vicreg_regularizers(const DecorrelationRule& rule, const Values& x) {
  const int width = width_of(rule, x);
  const Values c = covariances(rule, x);
  double loss = 0;
  for (int j = 0; j < rule.dimensions; ++j) {
    for (int k = 0; k < rule.dimensions; ++k) {
      const double value = c[j * width + k];
      loss += j == k ? rule.variance * std::max(0.0, 1 - std::sqrt(value + 1e-4)) / 2
                     : rule.covariance * value * value;
    }
  }
  return loss / rule.dimensions;
}

// From the gradient at a^T b / divisor to that at a.
Values correlations_gradient(const Values& dc, const Values& b, int columns, double divisor) {
  Values da(b.size());
  for (size_t i = 0; i < da.size(); ++i) {
    const size_t row = i - i % columns;
    for (int k = 0; k < columns; ++k) da[i] += dc[i % columns * columns + k] * b[row + k] / divisor;
  }
  return da;
}

}  // namespace

Values column_sums(const Values& a, const Values& b, int columns) {
  Values sums(2 * columns);
  for (size_t i = 0; i < a.size(); ++i) {
    sums[i % columns] += a[i];
    sums[columns + i % columns] += a[i] * b[i];
  }
  return sums;
}

ColumnMoments column_moments(const Values& x, int columns) {
  const double share = static_cast<double>(columns) / x.size();
  ColumnMoments moments{Values(columns), Values(columns)};
  for (size_t i = 0; i < x.size(); ++i) moments.means[i % columns] += share * x[i];
  for (size_t i = 0; i < x.size(); ++i) {
    const double deviation = x[i] - moments.means[i % columns];
    moments.variances[i % columns] += share * deviation * deviation;
  }
  return moments;
}

Values standardize(const Values& x, int columns, bool scales) {
  const ColumnMoments moments = column_moments(x, columns);
  Values out(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    out[i] = x[i] - moments.means[i % columns];
    if (scales) out[i] /= std::sqrt(moments.variances[i % columns] + 1e-5);
  }
  return out;
}

// Back through the division, the variance and the centring in turn.
Values standardize_gradient(const Values& x, int columns, const Values& gradient) {
  const double share = static_cast<double>(columns) / x.size();
  const Values variances = column_moments(x, columns).variances;
  const Values centred = standardize(x, columns, false);
  const Values sums = column_sums(gradient, centred, columns);
  Values at_centred(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    const double stddev = std::sqrt(variances[i % columns] + 1e-5);
    const double at_variance = -sums[columns + i % columns] / (2 * stddev * stddev * stddev);
    at_centred[i] = gradient[i] / stddev + at_variance * 2 * share * centred[i];
  }
  return standardize(at_centred, columns, false);
}

double decorrelation_loss(const DecorrelationRule& rule, const Values& x, const Values& y) {
  double loss = 0;
  if (rule.kind == DecorrelationKind::kVicreg) {
    for (size_t i = 0; i < x.size(); ++i) loss += (x[i] - y[i]) * (x[i] - y[i]);
    return rule.invariance * loss / (rule.images * rule.dimensions) + vicreg_regularizers(rule, x) +
           vicreg_regularizers(rule, y);
  }
  const int width = width_of(rule, x);
  const Values c = cross_correlations(rule, x, y);
  for (int j = 0; j < rule.dimensions; ++j) {
    for (int k = 0; k < rule.dimensions; ++k) {
      const double value = c[j * width + k];
      loss += j == k ? (value - 1) * (value - 1) : rule.covariance * value * value;
    }
  }
  return loss;
}

Values decorrelation_gradient(const DecorrelationRule& rule, const Values& x, const Values& y) {
  const int width = width_of(rule, x);
  if (rule.kind == DecorrelationKind::kBarlow) {
    Values dc = cross_correlations(rule, x, y);
    for (int i = 0; i < width * width; ++i)
      dc[i] = 2 * (i / width == i % width ? dc[i] - 1 : rule.covariance * dc[i]);
    return standardize_gradient(
        x, width, correlations_gradient(dc, standardize(y, width), width, rule.images));
  }
  Values dc = covariances(rule, x);
  for (int i = 0; i < width * width; ++i) {
    if (i / width == i % width) {
      const double stddev = std::sqrt(dc[i] + 1e-4);
      dc[i] = stddev < 1 ? -rule.variance / (4 * stddev * rule.dimensions) : 0;
    } else {
      dc[i] *= 2 * rule.covariance / rule.dimensions;
    }
  }
  // Both factors of the covariance are x, and dc is symmetric.
  Values dx = standardize(
      correlations_gradient(dc, standardize(x, width, false), width, (rule.images - 1) / 2), width,
      false);
  for (size_t i = 0; i < x.size(); ++i)
    dx[i] += 2 * rule.invariance * (x[i] - y[i]) / (rule.images * rule.dimensions);
  return dx;
}

}  // namespace simclr::reference
