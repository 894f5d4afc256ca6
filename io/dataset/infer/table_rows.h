// Which rows of a table of images are the data set, and what their labels are.
#pragma once

#include "io/dataset/infer/image_table.h"
#include "io/dataset/infer/label_table.h"

namespace simclr {

struct ChosenRows {
  std::vector<int64_t> positions;  // among the table's rows(), rising
  std::vector<int64_t> columns;    // that the conditions name
  std::vector<std::string> warnings;
};

// By conditions such as "fold!=0,site=a+fold=9", where a comma means "and" and a plus "or"; all
// rows without any. Throws InputError.
ChosenRows choose_rows(const ImageTable& table, std::string_view conditions);

// Without a `column` there are none, unless the table clearly holds them. The classes are those of
// all rows, so that every choice of rows numbers them alike. Throws InputError.
TableLabels read_row_labels(const ImageTable& table, const ChosenRows& chosen,
                            const std::string& column);

}  // namespace simclr
