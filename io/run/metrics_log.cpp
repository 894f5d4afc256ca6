#include "io/run/metrics_log.h"

#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

namespace simclr {
namespace {

[[noreturn]] void fail(const std::filesystem::path& path) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

// The length of the file up to the end of its last whole row of at most this step.
uintmax_t length_through(const std::filesystem::path& path, int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  uintmax_t length = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const auto row = nlohmann::json::parse(line, nullptr, false);
    if (!row.is_object() || !row.contains("step") || !row["step"].is_number()) continue;
    if (row["step"] > last_step) break;
    length = file.tellg();
  }
  return length;
}

}  // namespace

std::vector<MetricsRow> read_metrics(const std::filesystem::path& path, const std::string& key) {
  std::ifstream file(path, std::ios::binary);
  std::vector<MetricsRow> rows;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    if (line.find(key) == std::string::npos) continue;
    const auto object = nlohmann::json::parse(line, nullptr, false);
    if (!object.is_object() || !object.contains(key)) continue;
    MetricsRow& row = rows.emplace_back();
    for (const auto& [name, value] : object.items()) {
      if (!value.is_number()) continue;
      if (name == "step" || name == "epoch") {
        value.get_to(name == "step" ? row.step : row.epoch);
      } else {
        row.values.emplace_back(name, value.get<double>());
      }
    }
  }
  return rows;
}

MetricsLog::MetricsLog(std::filesystem::path path, int64_t last_step)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "a"), std::fclose) {
  if (!file_ ||
      ftruncate(fileno(file_.get()), static_cast<off_t>(length_through(path_, last_step))) != 0)
    fail(path_);
}

void MetricsLog::append(const MetricsRow& row) {
  nlohmann::ordered_json object{{"step", row.step}, {"epoch", row.epoch}};
  for (const auto& [name, value] : row.values) object[name] = value;
  const std::string line = object.dump() + '\n';
  if (std::fputs(line.c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) fail(path_);
}

void MetricsLog::sync() const {
  if (fsync(fileno(file_.get())) != 0) fail(path_);
}

}  // namespace simclr
