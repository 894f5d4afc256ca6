// The labels in a table whose rows have been matched to images.
#pragma once

#include "io/dataset/infer/label_table.h"
#include "io/dataset/infer/table_titles.h"

namespace simclr {

struct Matching {
  int64_t key_column = -1;  // of the images' names or numbers, if there is one
  Titles titles;
  std::vector<int64_t> rows;    // that label an image, rising
  std::vector<int64_t> images;  // one for each of them
};

// From `column`, or if that is empty from the column that seems to hold them. Throws InputError.
TableLabels read_matched_labels(const CellTable& table, Matching matching, bool in_row_order,
                                const std::string& where, const std::string& column,
                                const ImagesToLabel& images);

// From one column, or several that are one-hot, where every image has a row. Throws InputError.
TableLabels read_label_columns(const CellTable& table, Matching matching, const std::string& where,
                               const std::vector<int64_t>& columns);

// Nothing unless all are whole numbers, and no two are alike.
std::vector<int64_t> unique_numbers(const CellTable& table, const std::vector<int64_t>& rows,
                                    int64_t column);

bool is_one_hot(const CellTable& table, const std::vector<int64_t>& rows,
                const std::vector<int64_t>& columns);

// Among enough images that this suggests a column of identifiers.
bool has_a_class_per_image(const std::vector<int64_t>& labels);

}  // namespace simclr
