#include "io/dataset/infer/classes.h"

#include <algorithm>

#include "io/util/limits.h"
#include "io/dataset/infer/names.h"
#include "io/util/sorted.h"

namespace simclr {
namespace {

bool starts_with(const std::vector<std::string>& names, const std::vector<std::string>& start) {
  return start.size() <= names.size() && std::equal(start.begin(), start.end(), names.begin());
}

// For shards that each number their own classes.
std::vector<std::string> renumber_by_name(std::vector<StoredLabels>& shards) {
  std::vector<std::string> names;
  std::vector<Labels> own;
  for (StoredLabels& shard : shards) {
    std::vector<std::string> ignored;
    own.push_back(number_classes(std::move(shard), ignored));
    names.insert(names.end(), own.back().class_names.begin(), own.back().class_names.end());
  }
  names = distinct(std::move(names));
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i]  = {};
    for (const int32_t label : own[i].values) {
      shards[i] .values.push_back(label == kNoLabel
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

StoredLabels join_labels(std::vector<StoredLabels> shards, std::span<const int64_t> sizes) {
  if (shards.size() == 1) return std::move(shards.front());
  StoredLabels joined;
  bool labelled = false;
  bool agree = true;
  for (const StoredLabels& shard : shards) {
    labelled |= !shard.values.empty();
    if (starts_with(shard.names, joined.names)) joined.names = shard.names;
    agree &= starts_with(joined.names, shard.names);
  }
  if (!labelled) return {};
  if (!agree) joined.names = renumber_by_name(shards);
  for (size_t i = 0; i < shards.size(); ++i) {
    StoredLabels own = std::move(shards[i]);
    own.values.resize(sizes[i], StoredLabels::kMissing);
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
