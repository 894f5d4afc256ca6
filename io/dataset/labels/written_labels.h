// Labels as `pack` and `embed` write them.
#pragma once

#include "io/dataset/labels/labels.h"

namespace simclr {

// Of a class, or of kNoLabel.
inline int64_t written_label(const Labels& labels, int32_t label) {
  return label == kNoLabel || labels.class_numbers.empty() ? label : labels.class_numbers[label];
}

// One for each written label from 0. None where the labels are far apart and read back as they are
// without a list of all numbers.
std::vector<std::string> written_class_names(const Labels& labels);

}  // namespace simclr
