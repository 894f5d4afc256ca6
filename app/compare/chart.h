// The curves of one metric, as inline SVG.
#pragma once

#include "app/compare/metric_style.h"
#include "app/compare/run_log.h"

namespace simclr {

struct Curve {
  int run = 0;  // its elements have the class "r0", "r1" and so on, which gives their colour
  std::string_view run_name;
  const Series* series = nullptr;
  int64_t steps_per_unit = 1;  // of the horizontal axis
};

struct Chart {
  // A long curve keeps the lowest and the highest value of every pixel's width, under a line of
  // local means. A value that is not finite is a gap in its curve, with a cross above it.
  std::string svg() const;

  MetricStyle style;
  std::string_view unit;  // of the horizontal axis
  std::vector<Curve> curves;
};

}  // namespace simclr
