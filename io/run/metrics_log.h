// metrics.jsonl: one JSON object a line.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace simclr {

struct MetricsRow {
  int64_t step = 0;
  int64_t epoch = 0;
  std::vector<std::pair<std::string, double>> values;
};

// The whole rows that have this key. A value that was not finite is left out.
std::vector<MetricsRow> read_metrics(const std::filesystem::path& path, const std::string& key);

// Failures to write throw std::system_error.
class MetricsLog {
 public:
  // Drops what an earlier job logged after `last_step`, and any line that it left unfinished.
  MetricsLog(std::filesystem::path path, int64_t last_step);

  void append(const MetricsRow& row);
  // Waits until the rows are on disk. Any thread may call it.
  void sync() const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace simclr
