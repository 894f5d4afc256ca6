// A run's metrics.jsonl, as one series for each metric.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace simclr {

struct LoggedValue {
  int64_t step = 0;
  double value = 0;  // NaN where the log has null
};

struct Series {
  // These three are of the finite values, if there are any.
  std::optional<LoggedValue> lowest() const;
  std::optional<LoggedValue> highest() const;
  std::optional<double> median() const;
  // Of all values from this step on, so NaN if any is.
  std::optional<double> mean_from(int64_t step) const;
  int64_t count_not_finite() const;

  std::string name;
  std::vector<LoggedValue> points;  // at least one, at rising steps
};

struct RunLog {
  // Where the steps go back, the later rows replace the earlier ones.
  static RunLog read(const std::filesystem::path& path);

  const Series* find(std::string_view name) const;

  std::vector<Series> series;  // in the order of their first rows
  int64_t step = 0;            // of the last row
  int64_t epoch = 0;
  int64_t epoch_start = 0;      // the step of that epoch's first row
  int64_t steps_per_epoch = 0;  // 0 unless the rows allow only one number
  int64_t other_lines = 0;      // that are not rows
};

}  // namespace simclr
