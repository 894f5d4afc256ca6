#include "io/dataset/infer/table_titles.h"

#include <set>
#include <tuple>

#include "io/dataset/infer/names.h"
#include "io/dataset/labels/image_index.h"
#include "io/dataset/labels/numbers.h"

namespace simclr {
namespace {

constexpr int64_t kRowsSearched = 50;

bool is_name_word(const std::string& word) {
  return is_among(word, {"id", "file", "filename", "fname", "name", "path", "filepath", "image",
                         "imageid", "img"});
}

std::vector<std::string> titles_in(const CellTable& table, int64_t row, int64_t columns) {
  std::vector<std::string> titles;
  titles.reserve(table.cells(row));
  for (int64_t column = 0; column < table.cells(row); ++column) {
    titles.emplace_back(table.cell(row, column));
  }
  if (table.is_comment(row)) titles[0] = trimmed(std::string_view(titles[0]).substr(1));
  if (table.splits_words() && table.cell(row, 0) == "#") titles.erase(titles.begin());
  while (!titles.empty() && titles.back().empty()) titles.pop_back();
  // Such as "BREED ID".
  for (auto i = std::ssize(titles) - 1; table.splits_words() && i > 0; --i) {
    if (std::ssize(titles) <= columns || !is_among(lower_case(titles[i]), {"id", "name"})) continue;
    titles[i - 1] += ' ' + titles[i];
    titles.erase(titles.begin() + i);
  }
  return titles;
}

}  // namespace

bool titles_labels(std::string_view title) {
  return std::ranges::any_of(words_of(title), [](const std::string& word) {
    return is_among(word, {"label", "labels", "class", "classes", "classname", "target", "category",
                           "y", "diagnosis", "species", "breed"});
  });
}

bool titles_names(std::string_view title) {
  return !titles_labels(title) && std::ranges::any_of(words_of(title), is_name_word);
}

bool titles_index(std::string_view title) {
  return titles_names(title) ||
         is_among(lower_case(title), {"", "#", "i", "n", "no", "idx", "index", "row", "number",
                                      "sample", "unnamed: 0"});
}

Titles find_titles(const CellTable& table, int64_t first_data_row, bool first_is_key) {
  const int64_t columns = table.cells(first_data_row);
  const int64_t filled = table.filled_cells(first_data_row);
  Titles best;
  std::tuple best_score(false, false, -1);
  for (int64_t row = 0; row < std::min(first_data_row, kRowsSearched); ++row) {
    std::vector<std::string> titles = titles_in(table, row, columns);
    const int64_t count = std::ssize(titles);
    // pandas leaves its index without a title, and may number the other columns.
    const bool indexed = first_is_key && count == columns && titles[0].empty();
    if (!indexed && std::min(count, table.filled_cells(row)) < std::min<int64_t>(2, filled))
      continue;
    // A sentence says nothing of the columns below it.
    if (table.is_comment(row) && count != columns && count + 1 != columns) continue;
    bool names = false;
    bool labels = false;
    bool numbers = false;
    for (const std::string& title : titles) {
      const bool file_name = !extension_of(title).empty() || title.find('/') != title.npos;
      names |= !file_name && titles_names(title);
      labels |= titles_labels(title);
      numbers |= file_name || (!indexed && parse_number(title));
    }
    if (numbers && !(names && labels)) continue;
    const std::tuple score(!table.is_comment(row), !table.splits_words() || count <= columns,
                           int{names} + int{labels});
    if (score > best_score) std::tie(best, best_score) = std::pair(Titles{row, titles}, score);
  }
  const std::string_view second = table.cell(first_data_row, 1);
  const bool ends_in_words =
      !parse_number(second) && !is_image_name(second) && table.cell(first_data_row, 0) != "1";
  // CelebA's lists and R's tables have no title for the first column.
  if (first_is_key && std::ssize(best.texts) + 1 == filled && best.row != kNoRow &&
      (!std::ranges::all_of(words_of(best.of(0)), is_name_word) || is_image_name(second)) &&
      (!table.splits_words() || (table.is_even_from(first_data_row) && !ends_in_words))) {
    best.texts.insert(best.texts.begin(), "");
  }
  return best;
}

std::vector<int64_t> titled_as_labels(const Titles& titles, std::vector<int64_t> columns) {
  std::set<std::vector<std::string>> all;
  for (const int64_t column : columns) all.insert(words_of(titles.of(column)));
  std::erase_if(columns, [&](int64_t column) {
    // Roi.Y1 beside Roi.X1 is a coordinate.
    std::vector<std::string> words = words_of(titles.of(column));
    const auto y = std::ranges::find(words, "y");
    if (y != words.end()) *y = "x";
    return !titles_labels(titles.of(column)) || (y != words.end() && all.contains(words));
  });
  // As Oxford's pets have it, beside SPECIES and BREED ID.
  prefer(columns, [&](int64_t column) { return titles.of(column) == "CLASS-ID"; });
  return columns;
}

}  // namespace simclr
