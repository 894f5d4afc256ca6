// A chart's axis: its range, and its round numbers.
#pragma once

#include <string>
#include <vector>

namespace simclr {

struct Axis {
  // Both contain the finite range from `low` to `high`, which may be one number.
  static Axis linear(double low, double high, double least_step = 0);
  static Axis logarithmic(double low, double high);

  // From 0 at the low end to 1 at the high end.
  double place(double value) const;

  double low = 0;
  double high = 1;
  bool is_logarithmic = false;
  std::vector<double> ticks;
};

}  // namespace simclr
