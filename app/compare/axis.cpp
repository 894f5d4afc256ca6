#include "app/compare/axis.h"

#include <algorithm>
#include <cmath>

namespace simclr {
namespace {

constexpr int kMostIntervals = 6;
// Beyond these, differences and powers of ten would overflow.
constexpr double kLargestShown = 1e300;
constexpr double kSmallestShown = 1e-300;

// The least of 1, 2 or 5 times a power of ten that is at least this.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const int factor : {1, 2, 5}) {
    if (factor * power >= least * (1 - 1e-9)) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Axis Axis::linear(double low, double high, double least_step) {
  low = std::clamp(low, -kLargestShown, kLargestShown);
  high = std::clamp(high, -kLargestShown, kLargestShown);
  if (high - low <= std::max(1e-5 * std::abs(high), kSmallestShown)) {
    const double margin = std::abs(high) > kSmallestShown ? std::abs(high) / 10 : 1;
    low -= low == 0 ? 0 : margin;
    high += margin;
  }
  const double step = round_step(std::max((high - low) / kMostIntervals, least_step));
  const auto first = static_cast<int64_t>(std::floor(low / step + 1e-9));
  const auto last = std::max(static_cast<int64_t>(std::ceil(high / step - 1e-9)), first + 1);
  Axis axis{first * step, last * step};
  for (int64_t i = first; i <= last; ++i) axis.ticks.push_back(i * step);
  return axis;
}

Axis Axis::logarithmic(double low, double high) {
  const auto exponent = [](double value) {
    return std::log10(std::clamp(value, kSmallestShown, kLargestShown));
  };
  const auto first = static_cast<int>(std::floor(exponent(low)));
  const int last = std::max(static_cast<int>(std::ceil(exponent(high))), first + 1);
  Axis axis{std::pow(10, first), std::pow(10, last), true};
  const int stride = (last - first + kMostIntervals - 1) / kMostIntervals;
  for (int i = first; i <= last; i += stride) axis.ticks.push_back(std::pow(10, i));
  return axis;
}

double Axis::place(double value) const {
  const auto scaled = [&](double each) { return is_logarithmic ? std::log10(each) : each; };
  return (scaled(std::clamp(value, low, high)) - scaled(low)) / (scaled(high) - scaled(low));
}

}  // namespace simclr
