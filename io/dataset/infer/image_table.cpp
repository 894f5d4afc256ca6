#include "io/dataset/infer/image_table.h"

#include <array>
#include <climits>
#include <functional>

#include "io/dataset/infer/names.h"
#include "io/dataset/infer/table_cells.h"
#include "io/dataset/labels/image_index.h"
#include "io/dataset/labels/labels.h"
#include "io/util/bytes.h"
#include "io/util/file_system.h"
#include "io/util/refuse.h"
#include "io/util/sample.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

constexpr int64_t kRowsAboveData = 50;
constexpr int64_t kRowsTriedAsFiles = 16;
constexpr int64_t kColumnsTriedAsFiles = 1000;

bool has_digit(std::string_view text) { return std::ranges::any_of(text, is_digit); }

// Whether a cell above the first file that was found is a missing file, and not a title.
bool resembles_path(std::string_view cell, std::string_view path) {
  const auto letters = [](std::string_view text) {
    std::string kept(text);
    std::erase_if(kept, is_digit);
    return kept;
  };
  if (cell.empty()) return false;
  const bool are_hashes = cell.size() == path.size() && !is_image_name(path);
  if (has_digit(cell) && (are_hashes || (cell != "0" && letters(cell) == letters(path))))
    return true;
  return cell.find(' ') == cell.npos && cell.find_first_of("./\\") != cell.npos &&
         (has_digit(cell) || !titles_names(cell));
}

bool titles_other_images(std::string_view title) {
  return titles_labels(title) || hints_of(title).role == ArrayRole::kOtherData;
}

// In a list of names, a comma is part of a name.
CellTable usual_cells(std::string_view text) {
  CellTable cells = split_into_cells(text, "", -1);
  const bool is_list = cells.columns() > 1 && !cells.is_split() && !cells.body().empty() &&
                       cells.cells(cells.body()[0]) == 1;
  return is_list ? CellTable(text, CellTable::kNoDelimiter) : std::move(cells);
}

}  // namespace

ImageTable::ImageTable(std::string path, std::string root, const std::string& path_template)
    : where_(std::move(path)),
      root_(std::move(root)),
      template_(path_template.empty() ? "{path}" : path_template) {
  const std::string content = File(where_).text();
  const std::string_view text = checked_table_text(content, where_);
  // The files show which is right where cells contain other delimiters, or names have spaces.
  const std::array<std::function<CellTable()>, 4> cuts{
      [&] { return usual_cells(text); }, [&] { return CellTable(text, ','); },
      [&] { return CellTable(text, CellTable::kNoDelimiter); },
      [&] { return split_at_blanks(text); }};
  const auto fit_of = [&](size_t cut) {
    cells_ = cuts[cut]();
    if (cells_.body().empty()) return Fit::kNone;
    return path_template.empty() ? find_path_column() : find_template_columns();
  };
  Fit fit = fit_of(0);
  if (cells_.body().empty()) refuse(where_, "is empty. Give a table with one row per image.");
  for (size_t cut = 1; cut <= cuts.size() && fit != Fit::kFiles; ++cut)
    fit = fit_of(cut % cuts.size());  // and back to the first, for the message
  if (fit == Fit::kNone) {
    take_obvious_titles();
    if (!path_template.empty()) {
      for (const PathTemplate::Field& field : template_.fields)
        column(field.column, "--path-template");
      refuse(where_, "has no rows below its titles. Give one row per image.");
    }
    refuse(where_,
           "is text, and no column names an image file in {}. If it lists images, give "
           "--image-root, or a --path-template such as '{{id}}.png' with its columns: {}. If it "
           "has labels, give it with --labels, and the images with --data.",
           root_.empty() ? "its folder" : root_, listed_columns());
  }
  trim_rows();
  check_rows(text);
}

// Every row below the titles is data, whether or not it looks so.
void ImageTable::take_titles_above(int64_t first_data_row) {
  titles_ = find_titles(cells_, first_data_row, /*first_is_key=*/true);
  const auto first = std::ranges::lower_bound(cells_.body(), first_data_row);
  const int64_t above = first == cells_.body().begin() ? kNoRow : first[-1];
  const int64_t columns = cells_.cells(first_data_row);
  // Titles may also be numbers or have dots in them, and a row of group names may be above them.
  if (above != kNoRow && columns > 1 &&
      2 * cells_.filled_cells(above) >= cells_.filled_cells(first_data_row) &&
      (titles_.row == kNoRow ||
       (cells_.filled_cells(titles_.row) + 1 < cells_.filled_cells(above) &&
        cells_.numbers(above) == 0))) {
    // R numbers its rows under no title.
    const bool lacks_first = cells_.cells(above) + 1 == columns && columns > 2 &&
                             whole_number(cells_.cell(first_data_row, 0));
    if (lacks_first || cells_.cells(above) == columns) {
      titles_ = {above, std::vector<std::string>(lacks_first ? 1 : 0)};
      for (int64_t column = 0; column < cells_.cells(above); ++column)
        titles_.texts.emplace_back(cells_.cell(above, column));
    }
  }
  const bool has_titles = titles_.row != kNoRow && !cells_.is_comment(titles_.row);
  rows_.assign(has_titles ? std::ranges::upper_bound(cells_.body(), titles_.row) : first,
               cells_.body().end());
}

// For a message about a table in which nothing shows where the data begins.
void ImageTable::take_obvious_titles() {
  const std::vector<int64_t>& body = cells_.body();
  const auto full = std::ranges::find_if(
      body, [&](int64_t row) { return 2 * cells_.filled_cells(row) > cells_.columns(); });
  titles_ = {};
  if (full == body.end() || cells_.numbers(*full) > 0) return;
  for (int64_t column = 0; column < cells_.cells(*full); ++column)
    titles_.texts.emplace_back(cells_.cell(*full, column));
  const auto is_usual = [](const std::string& title) {
    return title.size() > 1 && !has_digit(title) && !is_image_name(title) &&
           (titles_names(title) || titles_labels(title));
  };
  if (std::ranges::none_of(titles_.texts, is_usual)) titles_ = {};
}

ImageTable::Fit ImageTable::find_path_column() {
  const std::vector<int64_t>& body = cells_.body();
  const std::vector<int64_t> sample = spread_sample(std::ssize(body), kRowsTriedAsFiles);
  std::vector<int64_t> columns;
  std::vector<int64_t> existing;
  std::vector<int64_t> named;
  int64_t first = std::ssize(body);  // of the rows that have a file in any of them
  for (int64_t column = 0; column < std::min(cells_.columns(), kColumnsTriedAsFiles); ++column) {
    path_columns_ = {column};
    const auto exists = [&](int64_t i) { return has_file_in(body[i]); };
    const auto has_extension = [&](int64_t i) {
      return is_image_name(cells_.cell(body[i], column));
    };
    const bool is_found = std::ranges::any_of(sample, exists);
    const bool is_named = std::ranges::any_of(sample, has_extension);
    if (!is_found && !is_named) continue;
    columns.push_back(column);
    if (is_found) existing.push_back(column);
    if (is_named) named.push_back(column);
    int64_t own = 0;
    while (own < first && !has_extension(own) && !exists(own)) ++own;
    // A file that is missing from the first row must not turn that row into titles.
    const int64_t model = body[std::min(own, std::ssize(body) - 1)];
    while (own > 0 && cells_.cells(body[own - 1]) == cells_.cells(model) &&
           resembles_path(cells_.cell(body[own - 1], column), cells_.cell(model, column)))
      --own;
    first = std::min(first, own);
  }
  if (first == std::ssize(body)) return Fit::kNone;
  take_titles_above(body[first]);
  // Masks are not taken for the images even if only they are found.
  prefer(columns, [&](int64_t column) { return !titles_other_images(titles_.of(column)); });
  prefer(columns, [&](int64_t column) { return std::ranges::binary_search(existing, column); });
  prefer(columns, [&](int64_t column) { return std::ranges::binary_search(named, column); });
  path_columns_ = {columns[0]};
  if (!std::ranges::binary_search(existing, columns[0])) return Fit::kNamesOnly;
  if (columns.size() > 1) {
    refuse(where_,
           "its columns {0} and {1} both name files. Choose one, as in --path-template '{{{0}}}'.",
           name_of(columns[0]), name_of(columns[1]));
  }
  return Fit::kFiles;
}

// The titles are the first row that has the template's names. Columns that are only numbered need
// none.
ImageTable::Fit ImageTable::find_template_columns() {
  const std::vector<int64_t>& body = cells_.body();
  for (const int64_t row : std::span(body).first(std::min(std::ssize(body), kRowsAboveData))) {
    take_titles_above(row);
    path_columns_.clear();
    for (const PathTemplate::Field& field : template_.fields)
      path_columns_.push_back(find_column(field.column));
    if (std::ranges::min(path_columns_) < 0) continue;
    const std::string_view cell = cells_.cell(row, path_columns_[0]);
    if (titles_.row == kNoRow && titles_names(cell) && !has_digit(cell) && !is_image_name(cell) &&
        !has_file_in(row))
      continue;
    const bool exists = std::ranges::any_of(spread_sample(std::ssize(rows_), kRowsTriedAsFiles),
                                            [&](int64_t i) { return has_file_in(rows_[i]); });
    return exists ? Fit::kFiles : Fit::kNamesOnly;
  }
  return Fit::kNone;
}

void ImageTable::trim_rows() {
  // As when tables are joined with cat.
  std::erase_if(rows_, [&](int64_t row) {
    return titles_.row != kNoRow && cells_.cell(row, 0) == cells_.cell(titles_.row, 0) &&
           cells_.rest(row, 0) == cells_.rest(titles_.row, 0);
  });
  const auto is_total = [&](int64_t row) {
    const std::vector<std::string> words = words_of(cells_.rest(row, 0));
    return !words.empty() && is_among(words[0], {"total", "totals", "sum", "grand"}) &&
           !is_image_name(cells_.cell(row, path_columns_[0])) && !has_file_in(row);
  };
  const auto lacks_cell = [&](int64_t row) {
    return std::ranges::any_of(path_columns_,
                               [&](int64_t column) { return cells_.cell(row, column).empty(); });
  };
  while (rows_.size() > 1 && (lacks_cell(rows_.back()) || is_total(rows_.back()))) {
    footer_ = rows_.back();
    rows_.pop_back();
  }
}

void ImageTable::check_rows(std::string_view text) const {
  if (rows_.empty()) refuse(where_, "has no rows below its titles. Give one row per image.");
  if (const int64_t row = cells_.row_with_stray_quote(text); row != kNoRow) {
    refuse(where_,
           "line {} opens a quote that runs on into the next rows. Close it, and double any quote "
           "within a cell.",
           cells_.line(row));
  }
  if (titles_.row == kNoRow || cells_.splits_words()) return;
  const int64_t titled = std::max(std::ssize(titles_.texts), cells_.cells(titles_.row));
  for (const int64_t row : rows_) {
    if (cells_.rest(row, titled).empty()) continue;
    refuse(where_,
           "line {} has more cells than there are titles. Quote the cells that contain its "
           "delimiter.",
           cells_.line(row));
  }
}

int64_t ImageTable::find_column(std::string_view name) const {
  const std::string key = folded(trimmed(name));
  const std::vector<std::string> words = words_of(name);
  std::vector<int64_t> found;
  for (int64_t column = 0; column < std::ssize(titles_.texts); ++column) {
    // "Patient ID" is patient_id, but "fold>" is not fold.
    const bool has_words = words.size() > 1 && name.find_first_of("<>!~\\") == name.npos &&
                           words_of(titles_.of(column)) == words;
    if (folded(titles_.of(column)) == key || has_words) found.push_back(column);
  }
  prefer(found, [&](int64_t column) { return folded(titles_.of(column)) == key; });
  prefer(found, [&](int64_t column) { return titles_.of(column) == name; });
  if (found.size() > 1)
    refuse(where_, "has several columns '{}'. Give the number of one, from 1.", name);
  if (!found.empty()) return found[0];
  const int64_t number = whole_number(name).value_or(0);
  return number >= 1 && number <= cells_.columns() ? number - 1 : -1;
}

int64_t ImageTable::column(std::string_view name, std::string_view purpose) const {
  const int64_t found = find_column(name);
  if (found >= 0) return found;
  refuse(where_, "has no column '{}' for {}. Its columns are: {}.", name, purpose,
         listed_columns());
}

std::string ImageTable::name_of(int64_t column) const {
  return titles_.of(column).empty() ? std::to_string(column + 1) : std::string(titles_.of(column));
}

std::string ImageTable::listed_columns() const {
  std::vector<std::string> names(cells_.columns());
  for (int64_t column = 0; column < cells_.columns(); ++column) names[column] = name_of(column);
  return listed(names);
}

std::vector<std::string> ImageTable::paths_of(int64_t row) const {
  std::vector<std::string_view> cells(path_columns_.size());
  for (size_t i = 0; i < cells.size(); ++i) cells[i] = cells_.cell(row, path_columns_[i]);
  const std::string literal = template_.fill(cells, /*mends_numbers=*/false);
  if (literal.empty()) return {};
  std::vector<std::string> paths{literal};
  // pandas turns whole numbers into fractions if one is missing, some published lists begin a
  // relative path with a slash, and macOS spells accents in two parts.
  for (std::string& other : std::array{template_.fill(cells, /*mends_numbers=*/true),
                                       literal.substr(literal[0] == '/' ? 1 : 0), composed(literal),
                                       normal_form(literal, utf8proc_NFD)}) {
    if (!other.empty() && std::ranges::count(paths, other) == 0) paths.push_back(std::move(other));
  }
  return paths;
}

bool ImageTable::has_file(const std::string& path) const {
  return path.size() < PATH_MAX && is_file(path.starts_with('/') ? path : root_ + path);
}

bool ImageTable::has_file_in(int64_t row) const {
  return std::ranges::any_of(paths_of(row),
                             [&](const std::string& path) { return has_file(path); });
}

}  // namespace simclr
