#include "app/eval/prediction_file.h"

#include <csv.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/eval/linear_classifier.h"
#include "io/util/sorted.h"

namespace simclr {
namespace {

// Spreadsheets skip white space before a formula, and some take the full-width signs too.
bool could_be_formula(std::string_view text) {
  const std::string_view start = trimmed(text);
  const bool is_negative_number = start.size() > 1 && start.front() == '-' &&
                                  std::all_of(start.begin() + 1, start.end(), is_digit);
  const auto starts_with = [&](std::string_view sign) { return start.starts_with(sign); };
  return !is_negative_number &&
         std::ranges::any_of(std::array{"=", "+", "-", "@", "＝", "＋", "－", "＠"}, starts_with);
}

// A leading apostrophe keeps a cell from being read as a formula, or as one of the table's own
// words. A name that starts with one gets another, so that removing one always gives the name back.
// Cells with a semicolon or a tab are quoted too, since many locales split at those.
std::string text_cell(std::string text) {
  if (could_be_formula(text) || text.starts_with('\'') ||
      is_among(text, {"name", "label", PredictionFile::kUnreadable})) {
    text.insert(0, 1, '\'');
  }
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted(csv_write(nullptr, 0, text.data(), text.size()), '\0');
  csv_write(quoted.data(), quoted.size(), text.data(), text.size());
  return quoted;
}

// Shards name their images each by itself. If two use one name, as in patients/*/scan.dcm, every
// name gets its shard's path in front, without the folders that all shards share.
std::vector<std::string> row_names(const Dataset& dataset) {
  std::vector<std::string> names(dataset.size());
  for (int64_t row = 0; row < dataset.size(); ++row) {
    names[row] = dataset.name(row);
    if (names[row].empty()) names[row] = std::to_string(row);
  }
  const std::vector<ShardSpec>& shards = dataset.spec().shards;
  if (shards.size() < 2 || distinct(names).size() == names.size()) return names;
  std::string_view shared = shards.front().path;
  for (const ShardSpec& shard : shards)
    shared = {shared.begin(), std::ranges::mismatch(shared, shard.path).in1};
  const size_t skipped = shared.rfind('/') + 1;
  auto name = names.begin();
  for (const ShardSpec& shard : shards) {
    std::string place = shard.path.substr(skipped);
    if (!place.empty() && !place.ends_with('/')) place += ':';
    for (int64_t i = 0; i < shard.count; ++i) (name++)->insert(0, place);
  }
  return names;
}

}  // namespace

PredictionFile::PredictionFile(const std::filesystem::path& path, const Dataset& dataset,
                               std::span<const std::string> class_names)
    : names_(row_names(dataset)), file_(path), counts_(class_names.size()) {
  for (const std::string& name : class_names) class_cells_.push_back(text_cell(name));
  append(fmt::format("name,label,{}\n", fmt::join(class_cells_, ",")));
}

void PredictionFile::append(const std::string& text) {
  file_.write(bytes_, text);
  bytes_ += std::ssize(text);
}

void PredictionFile::add(FeatureBlock logits) {
  if (logits.rows() == 0) return;
  const int64_t first = logits.first;
  waiting_.emplace(first, std::move(logits));
  while (const auto next = waiting_.extract(next_row_)) write_rows(next.mapped());
}

// Each probability has the fewest digits that give its double back, so the file has eval's ties.
void PredictionFile::write_rows(const FeatureBlock& logits) {
  const size_t classes = class_cells_.size();
  std::string text;
  for (int row = 0; row < logits.rows(); ++row, ++next_row_) {
    text += text_cell(names_[next_row_]);
    if (logits.labels[row] == kNoLabel) {
      text += fmt::format(",{}{}\n", kUnreadable, std::string(classes, ','));
      ++unreadable_;
      continue;
    }
    const std::vector<double> probabilities =
        softmax(std::span(logits.values).subspan(row * classes, classes));
    const int32_t label = predicted_class(probabilities);
    text += fmt::format(",{},{}\n", class_cells_[label], fmt::join(probabilities, ","));
    ++counts_[label];
  }
  append(text);
}

}  // namespace simclr
