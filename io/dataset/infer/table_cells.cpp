#include "io/dataset/infer/table_cells.h"

#include <optional>
#include <set>

#include "io/dataset/labels/image_index.h"
#include "io/dataset/labels/numbers.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr size_t kSniffedBytes = 1 << 16;

bool is_even(const CellTable& table) { return table.is_even_from(table.first_split_row()); }

// Lines such as "3,0": a column of nothing but zeros would hold no labels.
bool has_decimal_commas(const CellTable& table) {
  return std::all_of(table.body().begin(), table.body().end(), [&](int64_t row) {
    const std::string_view after = table.cell(row, 1);
    return table.cells(row) == 1 || (table.cells(row) == 2 && table.numbers(row) == 2 &&
                                     after.find_first_not_of('0') == after.npos);
  });
}

std::optional<CellTable> split_at_delimiter(std::string_view text) {
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    if (!CellTable(text.substr(0, kSniffedBytes), delimiter).is_split()) continue;
    CellTable table(text, delimiter);
    if (delimiter == ',' && has_decimal_commas(table)) continue;
    if (delimiter != '\t') return table;
    // Tabs that line columns up leave empty cells, which are in other places from row to row.
    CellTable runs(text, '\t', Gaps::kRuns);
    const bool lined_up = is_even(runs) && (!is_even(table) || !table.has_neighbours());
    CellTable& tabs = lined_up ? runs : table;
    CellTable wide(text, ' ', Gaps::kWide);
    const int64_t first = wide.first_split_row();
    const bool spaces_too = is_even(wide) && (!is_even(tabs) || wide.cells(first) > tabs.columns());
    return std::move(spaces_too ? wide : tabs);
  }
  return std::nullopt;
}

// Beside other titles, and not as a word of "class label".
bool has_label_title(const CellTable& table) {
  std::set<std::string> words;
  for (int64_t column = 0; column < table.columns(); ++column) {
    words.insert(lower_case(table.cell(table.first_split_row(), column)));
  }
  for (const char* word : {"", "class", "name", "true", "image"}) words.erase(word);
  return words.contains("label") && words.size() > 1;
}

// And not the words of classes such as "red fox".
bool has_columns(const CellTable& table) {
  if (!table.is_split()) return false;
  std::set<std::string_view> firsts;
  size_t plain = 0;  // rows that are not one name
  for (const int64_t row : table.body()) {
    const std::string_view first = table.cell(row, 0);
    plain +=
        table.numbers(row) > 1 || is_image_name(first) || table.after_last_run(row) > 0 ? 1 : 0;
    if (table.numbers(row) > 0 || std::any_of(first.begin(), first.end(), is_digit)) {
      firsts.insert(first);
    }
  }
  // Classes come again, and the images' keys do not.
  const size_t rows = table.body().size();
  return !table.splits_words() || has_label_title(table) || 2 * plain > rows ||
         (firsts.size() + 2 >= rows && 3 * firsts.size() > 2 * rows);
}

}  // namespace

void refuse_spreadsheet(const std::string& path) {
  if (is_among(extension_of(path), {"xlsx", "xls", "ods", "numbers"}))
    refuse(path, "is a spreadsheet. Save it as \"CSV UTF-8\".");
}

std::string_view checked_table_text(std::string_view text, const std::string& where) {
  if (text.find('\0') != text.npos)
    refuse(where, "is not a table in UTF-8 text. Save it as \"CSV UTF-8\".");
  return text.substr(text.starts_with("\ufeff") ? 3 : 0);
}

CellTable split_at_blanks(std::string_view text) {
  CellTable runs(text, ' ', Gaps::kRuns);
  if (!runs.has_runs() && text.find('\t') == text.npos) return runs;
  // Cells with spaces in them, or empty cells between single spaces.
  for (const Gaps gaps : {Gaps::kWide, Gaps::kEach}) {
    CellTable table(text, ' ', gaps);
    if (table.is_split() && is_even(table) && !runs.is_even_from(table.first_split_row())) {
      return table;
    }
  }
  return runs;
}

CellTable split_into_cells(std::string_view text, const std::string& wanted, int64_t images) {
  // As Python prints a list.
  if (const std::string_view list = trimmed(text);
      list.starts_with('[') && list.find(']') + 1 == list.size()) {
    text = list.substr(1, list.size() - 2);
  }
  std::optional<CellTable> delimited = split_at_delimiter(text);
  CellTable table = delimited ? std::move(*delimited) : split_at_blanks(text);
  if (table.body().size() == 1 && table.filled_cells(table.body()[0]) == images &&
      !is_image_name(table.cell(table.body()[0], 0))) {
    table.stand_up();
    return table;
  }
  if (delimited || has_columns(table)) return table;
  CellTable lines(text, ',');
  if (has_decimal_commas(lines)) lines = CellTable(text, CellTable::kNoDelimiter);
  const bool asks_for_part =
      !wanted.empty() && wanted != "1" && table.is_split() &&
      !is_among(lower_case(lines.cell(0, 0)), {lower_case(wanted), "# " + lower_case(wanted)});
  return std::move(asks_for_part ? table : lines);
}

}  // namespace simclr
