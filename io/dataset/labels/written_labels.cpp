#include "io/dataset/labels/written_labels.h"

#include <algorithm>

namespace simclr {

std::vector<std::string> written_class_names(const Labels& labels) {
  if (labels.class_numbers.empty()) return labels.class_names;
  const int64_t first = whole_number(labels.class_names[0]).value_or(0) - labels.class_numbers[0];
  const auto is_written = [&](int64_t number) {
    return std::any_of(labels.values.begin(), labels.values.end(),
                       [&](int32_t label) { return written_label(labels, label) == number; });
  };
  // Without names, labels that start from 1 would be renumbered.
  if (first == 0 && (is_written(0) || !is_written(1))) return {};
  std::vector<std::string> names;
  for (int64_t number = 0; number <= labels.class_numbers.back(); ++number) {
    names.push_back(std::to_string(first + number));
  }
  return names;
}

}  // namespace simclr
