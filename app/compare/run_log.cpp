#include "app/compare/run_log.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "io/run/metrics_log.h"

namespace simclr {
namespace {

std::optional<LoggedValue> extreme_of(const Series& series, double sign) {
  std::optional<LoggedValue> best;
  for (const LoggedValue& point : series.points) {
    if (std::isfinite(point.value) && (!best || sign * point.value > sign * best->value))
      best = point;
  }
  return best;
}

// The lengths of an epoch that agree with every row's epoch = ceil(step / length).
struct EpochLengths {
  void narrow(const MetricsRow& row) {
    if (row.epoch > 0) least = std::max(least, (row.step + row.epoch - 1) / row.epoch);
    if (row.epoch > 1) most = std::min(most, (row.step - 1) / (row.epoch - 1));
  }

  int64_t least = 1;
  int64_t most = std::numeric_limits<int64_t>::max();
};

}  // namespace

std::optional<LoggedValue> Series::lowest() const { return extreme_of(*this, -1); }
std::optional<LoggedValue> Series::highest() const { return extreme_of(*this, 1); }

std::optional<double> Series::median() const {
  std::vector<double> values;
  for (const LoggedValue& point : points) {
    if (std::isfinite(point.value)) values.push_back(point.value);
  }
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2] / 2 + values[values.size() / 2] / 2;
}

std::optional<double> Series::mean_from(int64_t step) const {
  const auto first = std::ranges::lower_bound(points, step, {}, &LoggedValue::step);
  if (first == points.end()) return std::nullopt;
  double sum = 0;
  for (auto point = first; point != points.end(); ++point) sum += point->value;
  return sum / static_cast<double>(points.end() - first);
}

int64_t Series::count_not_finite() const {
  return std::ranges::count_if(
      points, [](const LoggedValue& point) { return !std::isfinite(point.value); });
}

RunLog RunLog::read(const std::filesystem::path& path) {
  RunLog log;
  EpochLengths lengths;
  std::map<int64_t, int64_t> epoch_starts;
  std::map<std::string, size_t> places;
  const auto drop_from = [](int64_t step, Series& series) {
    while (!series.points.empty() && series.points.back().step >= step) series.points.pop_back();
  };
  log.other_lines = visit_metrics(path, [&](const MetricsRow& row) {
    if (row.step < log.step) {
      for (Series& series : log.series) drop_from(row.step + 1, series);
    }
    for (const auto& [name, value] : row.values) {
      const auto [place, is_new] = places.try_emplace(name, log.series.size());
      if (is_new) log.series.push_back({name});
      Series& series = log.series[place->second];
      drop_from(row.step, series);
      series.points.push_back({row.step, value});
    }
    lengths.narrow(row);
    int64_t& start = epoch_starts.try_emplace(row.epoch, row.step).first->second;
    log.epoch_start = start = std::min(start, row.step);
    log.step = row.step;
    log.epoch = row.epoch;
  });
  std::erase_if(log.series, [](const Series& series) { return series.points.empty(); });
  if (lengths.least == lengths.most) log.steps_per_epoch = lengths.least;
  return log;
}

const Series* RunLog::find(std::string_view name) const {
  const auto found = std::ranges::find(series, name, &Series::name);
  return found == series.end() ? nullptr : &*found;
}

}  // namespace simclr
