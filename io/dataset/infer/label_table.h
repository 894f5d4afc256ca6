// Labels from a CSV or another table in plain text.
#pragma once

#include <string>
#include <string_view>

#include "io/dataset/labels/image_index.h"
#include "io/dataset/labels/labels.h"

namespace simclr {

struct TableLabels {
  StoredLabels labels;
  bool in_row_order = false;  // and not by the images' names
  std::string column;         // as `column` below would choose it; empty for one-hot columns
  std::vector<std::string> warnings;
};

// Rows are matched to images by the column that holds their names, or else by their order.
// `column` is the title of the labels' column or its number from 1, and may be empty. Throws
// InputError.
TableLabels parse_label_table(std::string_view text, const std::string& where,
                              const std::string& column, const ImagesToLabel& images);

}  // namespace simclr
