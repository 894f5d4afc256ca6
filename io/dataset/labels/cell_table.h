// Plain text cut into rows and cells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/util/name_list.h"

namespace simclr {

inline constexpr int64_t kNoRow = -1;

enum class Gaps : uint8_t {
  kEach,  // every delimiter ends a cell, as in CSV
  kRuns,  // a run of delimiters is one; a space also stands for a tab
  kWide,  // a tab or several spaces end a cell, and one space does not
};

// The rows that have something in them. Cells may be quoted, and are trimmed.
class CellTable {
 public:
  static constexpr char kNoDelimiter = '\0';

  CellTable(std::string_view text, char delimiter, Gaps gaps = Gaps::kEach);

  // Whether one space ends a cell, so that a name of several words is in several cells.
  bool splits_words() const { return splits_words_; }
  // Whether a run of delimiters between two cells was taken for one.
  bool has_runs() const { return has_runs_; }
  // The last column that has such a run before it in this row, or 0.
  int64_t after_last_run(int64_t row) const { return rows_[row].after_last_run; }

  int64_t rows() const { return std::ssize(rows_); }
  int64_t columns() const { return columns_; }
  int64_t line(int64_t row) const { return rows_[row].line; }
  int64_t cells(int64_t row) const { return rows_[row].cells; }
  int64_t filled_cells(int64_t row) const { return rows_[row].filled; }
  // Empty beyond the row's end, and in kNoRow.
  std::string_view cell(int64_t row, int64_t column) const {
    if (row == kNoRow || column >= rows_[row].cells) return {};
    return cells_[rows_[row].first_cell + column];
  }
  // This cell and those after it, with a space between them.
  std::string rest(int64_t row, int64_t column) const;
  // How many of the row's cells are numbers.
  int64_t numbers(int64_t row) const;

  // A row that starts with "# ", or with "#" above all rows that do not. Its cells are kept.
  bool is_comment(int64_t row) const { return rows_[row].comment; }
  // The rows that are not comments.
  const std::vector<int64_t>& body() const { return body_; }
  // The first of the body that has several cells, or kNoRow.
  int64_t first_split_row() const;
  // Whether the body has rows from this one on, and all with one number of cells.
  bool is_even_from(int64_t first) const;
  // Whether most rows of the body have several cells, and enough of those are filled.
  bool is_split() const;
  // Whether two filled cells are ever side by side.
  bool has_neighbours() const;

  // The first row with a line break in a cell, if `text`, from which the table was made, has a
  // quote that CSV does not allow; else kNoRow. Such a cell has probably swallowed the next rows.
  int64_t row_with_stray_quote(std::string_view text) const;

  // Makes each cell of the body a row of its own, and drops the comments.
  void stand_up();

 private:
  struct Row {
    int64_t first_cell = 0;
    int64_t line = 1;
    int32_t cells = 0;
    int32_t filled = 0;
    int32_t after_last_run = 0;
    bool comment = false;
  };

  static void end_cell(void* bytes, size_t count, void* table);
  static void end_row(int terminator, void* table);
  void find_comments();

  char delimiter_;
  bool splits_words_;
  bool joins_runs_;
  NameList cells_;
  std::vector<Row> rows_;
  std::vector<int64_t> body_;
  Row open_;
  int64_t columns_ = 0;
  bool after_return_ = false;
  bool in_run_ = false;
  bool has_runs_ = false;
};

}  // namespace simclr
