#include "io/dataset/labels/cell_table.h"

#include <csv.h>

#include <algorithm>

#include "io/dataset/labels/numbers.h"
#include "io/util/text.h"

namespace simclr {
namespace {

int is_space(unsigned char letter) { return letter == ' ' ? 1 : 0; }

// Tabs become spaces; for wide gaps, spaces beside another blank become tabs.
std::string with_one_delimiter(std::string_view text, Gaps gaps) {
  const auto is_blank = [text](size_t at) {
    return at < text.size() && (text[at] == ' ' || text[at] == '\t');
  };
  std::string changed(text);
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_blank(at)) continue;
    if (gaps == Gaps::kRuns) changed[at] = ' ';
    if (gaps == Gaps::kWide && (is_blank(at - 1) || is_blank(at + 1))) changed[at] = '\t';
  }
  return changed;
}

}  // namespace

CellTable::CellTable(std::string_view text, char delimiter, Gaps gaps)
    : delimiter_(delimiter),
      splits_words_(delimiter == ' ' && gaps != Gaps::kWide),
      joins_runs_(gaps != Gaps::kEach) {
  std::string changed;
  if (delimiter == ' ' && joins_runs_) text = changed = with_one_delimiter(text, gaps);
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
  csv_set_delim(&parser, gaps == Gaps::kWide ? '\t' : delimiter);
  csv_set_space_func(&parser, is_space);
  csv_parse(&parser, text.data(), text.size(), end_cell, end_row, this);
  csv_fini(&parser, end_cell, end_row, this);
  csv_free(&parser);
  find_comments();
}

void CellTable::end_cell(void* bytes, size_t count, void* table) {
  CellTable& self = *static_cast<CellTable*>(table);
  // An empty cell in quotes is not null.
  const bool is_gap = self.joins_runs_ && bytes == nullptr;
  if (self.in_run_ && !is_gap) self.open_.after_last_run = self.open_.cells;
  self.has_runs_ |= self.open_.after_last_run > 0;
  self.in_run_ = is_gap;
  if (is_gap) return;
  const std::string_view cell = trimmed({static_cast<char*>(bytes), count});
  self.cells_.push_back(cell);
  ++self.open_.cells;
  self.open_.filled += cell.empty() ? 0 : 1;
}

void CellTable::end_row(int terminator, void* table) {
  CellTable& self = *static_cast<CellTable*>(table);
  if (self.open_.filled > 0) self.rows_.push_back(self.open_);
  const bool same_break = terminator == '\n' && self.after_return_ && self.open_.cells == 0;
  self.after_return_ = terminator == '\r';
  self.open_ = {self.cells_.size(), self.open_.line + (same_break ? 0 : 1)};
}

void CellTable::find_comments() {
  const auto is_marked = [&](int64_t row) {
    return cell(row, 0).starts_with("# ") || (splits_words_ && cell(row, 0) == "#");
  };
  int64_t leading = 0;
  while (leading < rows() && cell(leading, 0).starts_with('#')) ++leading;
  // Names such as "#ff0000" are not only at the top.
  bool names = leading == rows();
  for (int64_t row = leading; row < rows(); ++row) {
    names |= cell(row, 0).starts_with('#') && !is_marked(row);
  }
  for (int64_t row = 0; row < rows(); ++row) {
    rows_[row].comment = is_marked(row) || (row < leading && !names);
    columns_ = std::max(columns_, cells(row));
    if (!is_comment(row)) body_.push_back(row);
  }
}

std::string CellTable::rest(int64_t row, int64_t column) const {
  std::string text(cell(row, column));
  while (++column < cells(row)) (text += ' ') += cell(row, column);
  return std::string(trimmed(text));
}

int64_t CellTable::numbers(int64_t row) const {
  int64_t count = 0;
  for (int64_t column = 0; column < cells(row); ++column) {
    count += parse_number(cell(row, column)) ? 1 : 0;
  }
  return count;
}

int64_t CellTable::first_split_row() const {
  const auto found =
      std::find_if(body_.begin(), body_.end(), [&](int64_t row) { return cells(row) > 1; });
  return found == body_.end() ? kNoRow : *found;
}

bool CellTable::is_even_from(int64_t first) const {
  return first != kNoRow && first < rows() &&
         std::all_of(body_.begin(), body_.end(),
                     [&](int64_t row) { return row < first || cells(row) == cells(first); });
}

bool CellTable::is_split() const {
  const int64_t rows = std::ssize(body_);
  const int64_t filled =
      std::ranges::count_if(body_, [&](int64_t row) { return filled_cells(row) > 1; });
  // In a list of which only some images are labelled, the other rows end in an empty cell.
  const int64_t divided = std::ranges::count_if(body_, [&](int64_t row) { return cells(row) > 1; });
  return 2 * filled > rows || (!splits_words() && filled > 1 && 2 * divided > rows);
}

bool CellTable::has_neighbours() const {
  for (const int64_t row : body_) {
    for (int64_t column = 1; column < cells(row); ++column) {
      if (!cell(row, column - 1).empty() && !cell(row, column).empty()) return true;
    }
  }
  return false;
}

int64_t CellTable::row_with_stray_quote(std::string_view text) const {
  for (int64_t row = 0; row < rows(); ++row) {
    for (int64_t column = 0; column < cells(row); ++column) {
      if (cell(row, column).find_first_of("\r\n") == std::string_view::npos) continue;
      csv_parser parser{};
      csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI);
      csv_set_delim(&parser, delimiter_);
      csv_set_space_func(&parser, is_space);
      const bool is_valid =
          csv_parse(&parser, text.data(), text.size(), nullptr, nullptr, nullptr) == text.size() &&
          csv_fini(&parser, nullptr, nullptr, nullptr) == 0;
      csv_free(&parser);
      return is_valid ? kNoRow : row;
    }
  }
  return kNoRow;
}

void CellTable::stand_up() {
  std::vector<Row> standing;
  for (const int64_t row : body_) {
    for (int64_t column = 0; column < cells(row); ++column) {
      if (cell(row, column).empty()) continue;
      standing.push_back({rows_[row].first_cell + column, line(row), 1, 1});
    }
  }
  rows_ = std::move(standing);
  body_.resize(rows_.size());
  for (int64_t row = 0; row < rows(); ++row) body_[row] = row;
  columns_ = 1;
}

}  // namespace simclr
