// A table whose rows name images: its titles, its rows, and the path that each row gives.
#pragma once

#include <string>
#include <vector>

#include "io/dataset/infer/path_template.h"
#include "io/dataset/infer/table_titles.h"

namespace simclr {

// Its other columns may hold patients' data, so no message quotes a row that could be one of data.
class ImageTable {
 public:
  // `root` is empty or ends in a slash. Without a template, the paths are in the column that names
  // files. Throws InputError.
  ImageTable(std::string path, std::string root, const std::string& path_template);

  const std::string& where() const { return where_; }
  const CellTable& cells() const { return cells_; }
  const Titles& titles() const { return titles_; }
  // Those of data: below the titles, and without repeats of them or a footer.
  const std::vector<int64_t>& rows() const { return rows_; }
  // The first of the last rows that name no image, such as totals; or kNoRow.
  int64_t footer() const { return footer_; }
  // Whether it has fewer cells than there are titles, so that some may be in the wrong column.
  bool is_short(int64_t row) const { return cells_.cells(row) < std::ssize(titles_.texts); }
  // Those that the paths are made of.
  const std::vector<int64_t>& path_columns() const { return path_columns_; }

  // By its title, or its number from 1. Throws InputError, which names `purpose`.
  int64_t column(std::string_view name, std::string_view purpose) const;
  // As column() would find it.
  std::string name_of(int64_t column) const;
  std::string listed_columns() const;

  // The paths that the row may mean, the literal one first; none if it lacks a cell for them. They
  // are relative to the root, unless they are absolute.
  std::vector<std::string> paths_of(int64_t row) const;
  bool has_file(const std::string& path) const;

 private:
  enum class Fit : uint8_t { kNone, kNamesOnly, kFiles };

  Fit find_path_column();
  Fit find_template_columns();
  void take_titles_above(int64_t first_data_row);
  void take_obvious_titles();
  void trim_rows();
  void check_rows(std::string_view text) const;
  bool has_file_in(int64_t row) const;
  // Negative if there is none.
  int64_t find_column(std::string_view name) const;

  std::string where_;
  std::string root_;
  PathTemplate template_;
  CellTable cells_{"", ','};
  Titles titles_;
  std::vector<int64_t> path_columns_;  // one for each field of the template
  std::vector<int64_t> rows_;
  int64_t footer_ = kNoRow;
};

}  // namespace simclr
