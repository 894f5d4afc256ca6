// A table whose rows name images: its titles, its rows, and the path that each row gives.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/dataset/infer/table_titles.h"

namespace simclr {

// Such as "{patient_id}/{image_id:05}.png". A doubled brace stands for itself.
struct PathTemplate {
  // Throws InputError with what is expected.
  explicit PathTemplate(std::string_view text);

  struct Field {
    std::string before;
    std::string column;
    int digits = -1;  // if not negative, the cell is a whole number, padded with zeros to this many
  };
  std::vector<Field> fields;
  std::string end;
};

class ImageTable {
 public:
  // Without a template, the paths are in the column that names files under `root`. Throws
  // InputError.
  ImageTable(const std::string& path, const std::string& root, const std::string& path_template);

  const CellTable& cells() const { return cells_; }
  const Titles& titles() const { return titles_; }
  // Those that the paths are made of.
  const std::vector<int64_t>& path_columns() const { return path_columns_; }
  // As a template would name it.
  std::string name_of(int64_t column) const;

  // Relative to the root, unless it is absolute.
  std::string path_of(int64_t row) const;

  // The rows that meet conditions such as "fold!=0,site=a+fold=9", where a comma means "and" and a
  // plus "or"; all rows without any. The conditions' columns are added to `columns`.
  std::vector<int64_t> select(std::string_view conditions, std::vector<int64_t>& columns) const;

 private:
  bool find_path_column(const std::string& root);
  void find_template_columns();
  void take_titles_above(int64_t first_data_row);
  // Negative if there is none.
  int64_t find_column(std::string_view name) const;
  std::string listed_columns() const;
  std::vector<bool> meets(std::string_view condition, std::vector<int64_t>& columns) const;

  std::string where_;
  CellTable cells_;
  Titles titles_;
  PathTemplate template_;
  std::vector<int64_t> path_columns_;  // one for each field of the template
  std::vector<int64_t> rows_;          // of data
};

}  // namespace simclr
