// Labels from a CSV or another table in plain text.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/data/labels.h"

namespace simclr {

struct ImagesToLabel {
  int64_t count = 0;
  std::function<std::string(int64_t)> path;  // empty strings if the images have no names
};

// Rows are matched to images by the column that holds their names, or else by their order.
// `column` names the labels' column, and may be empty. Throws InputError.
StoredLabels parse_label_table(std::string_view text, const std::string& where,
                               const std::string& column, const ImagesToLabel& images);

}  // namespace simclr
