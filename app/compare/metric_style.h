// How each metric of the log is named and shown.
#pragma once

#include <string>
#include <string_view>

namespace simclr {

inline constexpr std::string_view kValidationPrefix = "val_";

struct MetricStyle {
  // For a key with or without kValidationPrefix. One that is not known is shown by its name.
  static MetricStyle of(std::string_view key);

  std::string text(double value) const;

  std::string_view title;
  bool is_fraction = false;
  bool is_linear = false;  // its axis is never logarithmic
  // Whether it means the same under every objective, so that all runs can share a chart.
  bool is_common = false;
  bool is_main = false;  // its chart is shown without a click
  int order = 0;         // of the charts
};

}  // namespace simclr
