// The titles of a table's columns, and what they say.
#pragma once

#include <span>

#include "io/dataset/labels/cell_table.h"

namespace simclr {

bool titles_labels(std::string_view title);
bool titles_names(std::string_view title);
// Whether a column of unique numbers under this title, or under none, numbers the images.
bool titles_index(std::string_view title);

struct Titles {
  // Empty for a column that has none.
  std::string_view of(int64_t column) const {
    return column < std::ssize(texts) ? std::string_view(texts[column]) : "";
  }

  int64_t row = kNoRow;
  std::vector<std::string> texts;
};

// Among the rows above `first_data_row`, beside any count, caption or comment. `first_is_key` says
// that the first column has the images' names or numbers, and so may lack a title.
Titles find_titles(const CellTable& table, int64_t first_data_row, bool first_is_key);

// Which of these columns have a title that is usual for labels.
std::vector<int64_t> titled_as_labels(const Titles& titles, std::vector<int64_t> columns);

}  // namespace simclr
