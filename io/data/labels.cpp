#include "io/data/labels.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/data/limits.h"
#include "io/data/names.h"

namespace simclr {
namespace {

template <typename T>
std::vector<T> distinct(std::vector<T> values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

template <typename T>
int64_t position_in(const std::vector<T>& sorted, const T& value) {
  return std::lower_bound(sorted.begin(), sorted.end(), value) - sorted.begin();
}

bool starts_with(const std::vector<std::string>& names, const std::vector<std::string>& start) {
  return start.size() <= names.size() && std::equal(start.begin(), start.end(), names.begin());
}

// For pieces that each number their own classes.
std::vector<std::string> renumber_by_name(std::vector<Piece>& pieces) {
  std::vector<std::string> names;
  std::vector<Labels> own;
  for (Piece& piece : pieces) {
    std::vector<std::string> ignored;
    own.push_back(number_classes(std::move(piece.labels), ignored));
    names.insert(names.end(), own.back().class_names.begin(), own.back().class_names.end());
  }
  names = distinct(std::move(names));
  for (size_t i = 0; i < pieces.size(); ++i) {
    pieces[i].labels = {};
    for (const int32_t label : own[i].values) {
      pieces[i].labels.values.push_back(label == kNoLabel
                                            ? StoredLabels::kMissing
                                            : position_in(names, own[i].class_names[label]));
    }
  }
  return names;
}

// The stored value of each class, rising.
std::vector<int64_t> class_values(const StoredLabels& stored) {
  std::vector<int64_t> seen = distinct(stored.values);
  seen.insert(seen.end(), stored.elsewhere.begin(), stored.elsewhere.end());
  seen = distinct(std::move(seen));
  std::erase(seen, StoredLabels::kMissing);
  if (seen == std::vector<int64_t>{-1, 1}) return seen;
  std::erase_if(seen, [](int64_t value) { return value < 0; });
  if (seen.empty() || seen.back() >= kMaxClasses) return seen;
  const int64_t named = std::ssize(stored.names);
  const int64_t first =
      (named == 0 ? seen.front() == 1 : seen.front() >= 1 && seen.back() == named);
  std::vector<int64_t> values(std::max(seen.back() + 1 - first, named));
  for (size_t i = 0; i < values.size(); ++i) values[i] = first + i;
  return values;
}

}  // namespace

std::optional<int64_t> whole_number(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view rest = text.substr(end - text.data());
  const bool whole = rest.empty() || ((rest[0] == '.' || rest[0] == ',') && rest.size() != 4 &&
                                      rest.find_first_not_of('0', 1) == std::string_view::npos);
  return error == std::errc() && whole ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> whole_number(double value) {
  if (std::isnan(value)) return StoredLabels::kMissing;
  if (std::abs(value) > 0x1p53 || value != std::floor(value)) return std::nullopt;
  return static_cast<int64_t>(value);
}

StoredLabels labels_from_text(const std::vector<std::string>& texts, int64_t count) {
  StoredLabels labels;
  const bool numbers = std::all_of(texts.begin(), texts.end(), [](const std::string& text) {
    return text.empty() || whole_number(text);
  });
  if (!numbers) {
    labels.names = distinct(texts);
    std::erase(labels.names, "");
  }
  for (const std::string& text : texts) {
    const int64_t value = text.empty() ? StoredLabels::kMissing
                          : numbers    ? whole_number(text).value_or(0)
                                       : position_in(labels.names, text);
    (std::ssize(labels.values) < count ? labels.values : labels.elsewhere).push_back(value);
  }
  return labels;
}

StoredLabels join_labels(std::vector<Piece>& pieces) {
  if (pieces.size() == 1) return std::move(pieces.front().labels);
  StoredLabels joined;
  bool labelled = false;
  bool agree = true;
  for (const Piece& piece : pieces) {
    labelled |= !piece.labels.values.empty();
    if (starts_with(piece.labels.names, joined.names)) joined.names = piece.labels.names;
    agree &= starts_with(joined.names, piece.labels.names);
  }
  if (!labelled) return {};
  if (!agree) joined.names = renumber_by_name(pieces);
  for (Piece& piece : pieces) {
    StoredLabels own = std::move(piece.labels);
    own.values.resize(piece.images->size(), StoredLabels::kMissing);
    joined.values.insert(joined.values.end(), own.values.begin(), own.values.end());
    joined.elsewhere.insert(joined.elsewhere.end(), own.elsewhere.begin(), own.elsewhere.end());
  }
  return joined;
}

Labels number_classes(StoredLabels stored, std::vector<std::string>& notes) {
  const std::vector<int64_t> classes = class_values(stored);
  if (classes.empty() || stored.values.empty()) return {};
  Labels labels;
  labels.values.reserve(stored.values.size());
  for (const int64_t value : stored.values) {
    labels.values.push_back(value < classes.front() ? kNoLabel : position_in(classes, value));
  }
  if (stored.names.size() == classes.size()) {
    labels.class_names = std::move(stored.names);
  } else {
    if (!stored.names.empty()) {
      notes.push_back("The class names (" + listed(stored.names) +
                      ") do not fit the labels, and are not used.");
    }
    for (const int64_t value : classes) labels.class_names.push_back(std::to_string(value));
  }
  if (classes.front() != 0 || classes.back() + 1 != std::ssize(classes)) {
    notes.push_back("Labels " + std::to_string(classes.front()) + " to " +
                    std::to_string(classes.back()) + " are numbered 0 to " +
                    std::to_string(classes.size() - 1) + ".");
  }
  return labels;
}

}  // namespace simclr
