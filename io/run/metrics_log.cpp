#include "io/run/metrics_log.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "io/util/bytes.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

// Calls visit(line, the file's length through it) for each whole line, until it says false.
template <class Visit>
void visit_lines(const std::filesystem::path& path, const Visit& visit) {
  constexpr int64_t kBlockBytes = 1 << 20;
  if (!is_file(path)) return;
  const File file(path);
  std::string block;
  std::string line;
  for (int64_t offset = 0; offset < file.size(); offset += kBlockBytes) {
    block.resize(std::min(kBlockBytes, file.size() - offset));
    file.read(offset, std::as_writable_bytes(std::span(block)));
    for (int64_t at = 0; at < std::ssize(block); ++at) {
      if (block[at] != '\n') {
        line += block[at];
      } else if (!visit(std::exchange(line, {}), offset + at + 1)) {
        return;
      }
    }
  }
}

// The length of the file up to the end of its last whole row of at most this step.
int64_t length_through(const std::filesystem::path& path, int64_t last_step) {
  int64_t length = 0;
  visit_lines(path, [&](const std::string& line, int64_t end) {
    const auto row = nlohmann::json::parse(line, nullptr, false);
    if (!row.is_object() || !row.contains("step") || !row["step"].is_number()) return true;
    if (row["step"] > last_step) return false;
    length = end;
    return true;
  });
  return length;
}

std::optional<MetricsRow> parse_row(const std::string& line) {
  constexpr uint64_t kMostSteps = uint64_t{1} << 53;
  const auto object = nlohmann::ordered_json::parse(line, nullptr, false);
  if (!object.is_object() || !object.contains("step") || !object.contains("epoch")) return {};
  MetricsRow row;
  for (const auto& [name, value] : object.items()) {
    if (name == "step" || name == "epoch") {
      if (!value.is_number_unsigned() || value.get<uint64_t>() > kMostSteps) return {};
      value.get_to(name == "step" ? row.step : row.epoch);
    } else if (value.is_number() || value.is_null()) {
      row.values.emplace_back(name, value.is_null() ? NAN : value.get<double>());
    }
  }
  return row;
}

}  // namespace

int64_t visit_metrics(const std::filesystem::path& path,
                      const std::function<void(const MetricsRow&)>& visit) {
  int64_t others = 0;
  visit_lines(path, [&](const std::string& line, int64_t /*end*/) {
    if (const std::optional<MetricsRow> row = parse_row(line)) {
      visit(*row);
    } else {
      ++others;
    }
    return true;
  });
  return others;
}

std::vector<MetricsRow> read_metrics(const std::filesystem::path& path, const std::string& key) {
  std::vector<MetricsRow> rows;
  visit_lines(path, [&](const std::string& line, int64_t /*end*/) {
    if (line.find(key) == std::string::npos) return true;
    const auto object = nlohmann::json::parse(line, nullptr, false);
    if (!object.is_object() || !object.contains(key)) return true;
    MetricsRow& row = rows.emplace_back();
    for (const auto& [name, value] : object.items()) {
      if (!value.is_number()) continue;
      if (name == "step" || name == "epoch") {
        value.get_to(name == "step" ? row.step : row.epoch);
      } else {
        row.values.emplace_back(name, value.get<double>());
      }
    }
    return true;
  });
  return rows;
}

bool has_only_metrics(const std::filesystem::path& path) {
  bool only = true;
  visit_lines(path, [&](const std::string& line, int64_t /*end*/) {
    const auto row = nlohmann::json::parse(line, nullptr, false);
    only = row.is_object() && row.contains("step") && row.contains("epoch");
    for (const auto& value : row) only = only && (value.is_number() || value.is_null());
    return only;
  });
  return only;
}

MetricsLog::MetricsLog(const std::filesystem::path& path, int64_t last_step)
    : file_(path, length_through(path, last_step)) {}

void MetricsLog::append(const MetricsRow& row) {
  nlohmann::ordered_json object{{"step", row.step}, {"epoch", row.epoch}};
  for (const auto& [name, value] : row.values) object[name] = value;
  file_.append(object.dump() + '\n');
}

}  // namespace simclr
