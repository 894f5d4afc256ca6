#pragma once

#include <unordered_map>

#include "io/dataset/labels/labels.h"
#include "io/dataset/labels/numbers.h"

namespace simclr {

// Classes in the order in which they are added, found by any spelling of their names.
class ClassList {
 public:
  explicit ClassList(std::vector<std::string> names = {}) : names_(std::move(names)) {
    for (size_t i = 0; i < names_.size(); ++i) positions_.emplace(class_key(names_[i]), i);
  }

  const std::vector<std::string>& names() const { return names_; }

  // kNoLabel if it is not there.
  int32_t find(std::string_view name) const {
    const auto found = positions_.find(class_key(name));
    return found == positions_.end() ? kNoLabel : found->second;
  }

  // The class's position, which is the last if it is new.
  int32_t add(const std::string& name) {
    const auto [entry, is_new] = positions_.emplace(class_key(name), names_.size());
    if (is_new) names_.push_back(name);
    return entry->second;
  }

  // The labels as positions in this list, which gains the classes that occur and that it lacks.
  template <class Value>
  std::vector<Value> renumber(const Labels& labels, Value missing) {
    std::vector<int32_t> positions(labels.class_names.size(), kNoLabel);
    for (const int32_t label : labels.values) {
      if (label != kNoLabel) positions[label] = 0;
    }
    for (size_t i = 0; i < positions.size(); ++i) {
      if (positions[i] != kNoLabel) positions[i] = add(labels.class_names[i]);
    }
    std::vector<Value> values;
    values.reserve(labels.values.size());
    for (const int32_t label : labels.values) {
      values.push_back(label == kNoLabel ? missing : positions[label]);
    }
    return values;
  }

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string, int32_t> positions_;
};

}  // namespace simclr
