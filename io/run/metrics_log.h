// metrics.jsonl: one JSON object a line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "io/run/append_file.h"

namespace simclr {

struct MetricsRow {
  int64_t step = 0;
  int64_t epoch = 0;
  std::vector<std::pair<std::string, double>> values;
};

// The whole rows that have this key. A value that was not finite is left out.
std::vector<MetricsRow> read_metrics(const std::filesystem::path& path, const std::string& key);

// Calls `visit` for each whole row, with its values in the file's order and NaN for null. Returns
// how many whole lines are not such rows. A last line that is unfinished is not one of them.
int64_t visit_metrics(const std::filesystem::path& path,
                      const std::function<void(const MetricsRow&)>& visit);

// Whether every whole line is a row such as MetricsLog writes.
bool has_only_metrics(const std::filesystem::path& path);

// Failures to write throw as AppendFile's do.
class MetricsLog {
 public:
  // Drops what an earlier job logged after `last_step`, and any line that it left unfinished.
  MetricsLog(const std::filesystem::path& path, int64_t last_step);

  void append(const MetricsRow& row);
  // Waits until the rows are on disk. Any thread may call it.
  void sync() { file_.sync(); }
  void close() { file_.close(); }

 private:
  AppendFile file_;
};

}  // namespace simclr
