#include "io/dataset/infer/image_table.h"

#include <set>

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

std::string with_slashes(std::string_view cell) {
  std::string path(cell);
  std::ranges::replace(path, '\\', '/');
  return path;
}

// Unless a piece would be no condition, so that a value may contain the separator.
std::vector<std::string_view> split_conditions(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    const std::string_view piece = text.substr(start, end - start);
    if (piece.find('=') != piece.npos || pieces.empty()) {
      pieces.push_back(piece);
    } else {
      pieces.back() = {pieces.back().data(), piece.data() + piece.size()};
    }
    start = end + 1;
  }
  return pieces;
}

// Equal for "0" and "0.0", and for "Train" and "train". "1e3" is more likely an identifier.
std::string value_key(std::string_view text) {
  const bool has_bare_exponent = text.find_first_of("eE") < text.find('.');
  const std::optional<int64_t> number = has_bare_exponent ? std::nullopt : whole_number(text);
  return number ? std::to_string(*number) : folded(text);
}

bool titles_other_images(std::string_view title) {
  return titles_labels(title) || hints_of(title).role == ArrayRole::kOtherData;
}

}  // namespace

PathTemplate::PathTemplate(std::string_view text) {
  const auto check = [](bool holds) {
    if (!holds) throw InputError("a path with columns in braces, as in {patient}/{image:05}.png");
  };
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.starts_with("{{") || text.starts_with("}}")) {
      text.remove_prefix(1);
    } else if (text[0] == '{' || text[0] == '}') {
      const size_t close = text.find('}');
      check(close != text.npos && close > 1);
      std::string_view name = text.substr(1, close - 1);
      Field field{std::exchange(end, {})};
      // A title may contain a colon too, as pandas' "Unnamed: 0" does.
      if (const size_t colon = name.rfind(':');
          colon != name.npos && name.find_first_not_of("0123456789d", colon + 1) == name.npos) {
        const std::string_view digits = name.substr(colon + 1, name.find('d', colon) - colon - 1);
        check(digits.empty() || (digits[0] == '0' && digits.size() <= 3));
        field.digits = whole_number(digits).value_or(0);
        name = name.substr(0, colon);
      }
      field.column = name;
      fields.push_back(std::move(field));
      text.remove_prefix(close);
      continue;
    }
    end += text[0];
  }
  check(!fields.empty());
}

ImageTable::ImageTable(const std::string& path, const std::string& root,
                       const std::string& path_template)
    : where_(path), cells_("", ','), template_(path_template.empty() ? "{path}" : path_template) {
  const std::string content = File(path).text();
  const std::string_view text = checked_table_text(content, path);
  cells_ = split_into_cells(text, "", -1);
  if (cells_.body().empty()) refuse(path, "is empty. Give a table with one row per image.");
  if (!path_template.empty()) {
    // One column between spaces cannot be told from a name of several words, but by its title.
    if (cells_.columns() == 1 && find_column(template_.fields[0].column) < 0 &&
        folded(cells_.cell(cells_.body()[0], 0)) != folded(template_.fields[0].column)) {
      if (CellTable words = split_at_blanks(text); words.is_split()) cells_ = std::move(words);
    }
    find_template_columns();
  } else if (!find_path_column(root)) {
    // A list of names with spaces or commas in them looks like columns.
    CellTable cut = std::exchange(cells_, CellTable(text, CellTable::kNoDelimiter));
    if (!find_path_column(root)) {
      cells_ = std::move(cut);
      find_path_column(root);
    }
  }
  if (path_columns_.empty()) {
    take_titles_above(cells_.body().back());
    refuse(
        path,
        "is text, and no column names an image file in {}. If it lists images, give "
        "--image-root, or a --path-template such as '{{id}}.png' with its columns: {}. If it has "
        "labels, give it with --labels, and the images with --data.",
        root.empty() ? "." : root, listed_columns());
  }
  for (const int64_t row : rows_) {
    const int64_t titled = std::ssize(titles_.texts);
    const bool overflows =
        titled > 0 && !cells_.splits_words() && !cells_.rest(row, titled).empty();
    if (overflows) {
      refuse(path,
             "line {} has more cells than there are titles. Quote the cells that contain its "
             "delimiter.",
             cells_.line(row));
    }
  }
  if (rows_.empty()) refuse(path, "has no rows below its titles. Give one row per image.");
}

// Every row below the titles is data, whether or not it looks so.
void ImageTable::take_titles_above(int64_t first_data_row) {
  titles_ = find_titles(cells_, first_data_row, /*first_is_key=*/true);
  const auto first = std::ranges::lower_bound(cells_.body(), first_data_row);
  if (titles_.row == kNoRow && first != cells_.body().begin() &&
      cells_.cells(first[-1]) == cells_.cells(first_data_row) && cells_.cells(first_data_row) > 1) {
    titles_.row = first[-1];
    for (int64_t column = 0; column < cells_.cells(titles_.row); ++column)
      titles_.texts.emplace_back(cells_.cell(titles_.row, column));
  }
  const bool has_titles = titles_.row != kNoRow && !cells_.is_comment(titles_.row);
  rows_.assign(has_titles ? std::ranges::upper_bound(cells_.body(), titles_.row) : first,
               cells_.body().end());
}

// Returns whether the column's files exist. If none does, the column may still be set.
bool ImageTable::find_path_column(const std::string& root) {
  const std::vector<int64_t>& body = cells_.body();
  const auto exists = [&](int64_t row, int64_t column) {
    const std::string name = with_slashes(cells_.cell(row, column));
    return !name.empty() && name.size() < 4096 && is_file(name[0] == '/' ? name : root + name);
  };
  const auto looks_like_file = [&](int64_t row, int64_t column) {
    return is_image_name(cells_.cell(row, column));
  };
  const auto columns_where = [&](const auto& holds) {
    std::vector<int64_t> columns;
    const std::vector<int64_t> sample = spread_sample(std::ssize(body), kRowsTriedAsFiles);
    for (int64_t column = 0; column < cells_.columns(); ++column) {
      if (std::ranges::any_of(sample, [&](int64_t i) { return holds(body[i], column); }))
        columns.push_back(column);
    }
    return columns;
  };
  path_columns_ = columns_where(exists);
  const bool found = !path_columns_.empty();
  if (!found) path_columns_ = columns_where(looks_like_file);
  if (path_columns_.empty()) return false;

  // A file that is missing from the first row must not turn that row into titles.
  const int64_t column = path_columns_[0];
  const auto first = std::ranges::find_if(body, [&](int64_t row) {
    const std::string_view cell = cells_.cell(row, column);
    return looks_like_file(row, column) || exists(row, column) ||
           (cells_.cells(row) == cells_.cells(body.back()) && !titles_names(cell) &&
            cell.find(' ') == cell.npos && !whole_number(cell) &&
            cell.find_first_of("/0123456789") != cell.npos && cell.size() > 2);
  });
  take_titles_above(*first);
  prefer(path_columns_, [&](int64_t each) { return !titles_other_images(titles_.of(each)); });
  if (path_columns_.size() > 1 && found) {
    refuse(where_,
           "its columns {} and {} both name files. Choose one, as in --path-template '{{{}}}'.",
           name_of(path_columns_[0]), name_of(path_columns_[1]), name_of(path_columns_[0]));
  }
  path_columns_.resize(1);
  return found;
}

// The titles are the first row that has the template's names. Columns that are only numbered need
// none.
void ImageTable::find_template_columns() {
  const auto resolves = [&] {
    path_columns_.clear();
    for (const PathTemplate::Field& field : template_.fields)
      path_columns_.push_back(find_column(field.column));
    return std::ranges::min(path_columns_) >= 0;
  };
  const std::vector<int64_t>& body = cells_.body();
  for (const int64_t row : std::span(body).first(std::min(std::ssize(body), kRowsAboveData))) {
    take_titles_above(row);
    if (!resolves()) continue;
    const bool is_title =
        titles_.row == kNoRow &&
        (titles_names(cells_.cell(row, path_columns_[0])) &&
         cells_.cell(row, path_columns_[0]).find_first_of("0123456789.") == std::string_view::npos);
    if (!is_title) return;
  }
  take_titles_above(body[std::min<size_t>(1, body.size() - 1)]);
  resolves();
  const auto unknown = std::ranges::min_element(path_columns_) - path_columns_.begin();
  refuse(where_, "has no column '{}' for --path-template. Its columns are: {}.",
         template_.fields[unknown].column, listed_columns());
}

int64_t ImageTable::find_column(std::string_view name) const {
  std::vector<int64_t> found;
  for (int64_t column = 0; column < std::ssize(titles_.texts); ++column) {
    if (folded(titles_.of(column)) == folded(trimmed(name))) found.push_back(column);
  }
  prefer(found, [&](int64_t column) { return titles_.of(column) == name; });
  if (found.size() > 1)
    refuse(where_, "has several columns '{}'. Give the number of one, from 1.", name);
  if (!found.empty()) return found[0];
  const int64_t number = whole_number(name).value_or(0);
  return number >= 1 && number <= cells_.columns() ? number - 1 : -1;
}

std::string ImageTable::name_of(int64_t column) const {
  return titles_.of(column).empty() ? std::to_string(column + 1) : std::string(titles_.of(column));
}

std::string ImageTable::listed_columns() const {
  std::vector<std::string> names(cells_.columns());
  for (int64_t column = 0; column < cells_.columns(); ++column) names[column] = name_of(column);
  return listed(names);
}

std::string ImageTable::path_of(int64_t row) const {
  std::string path;
  for (size_t i = 0; i < path_columns_.size(); ++i) {
    const PathTemplate::Field& field = template_.fields[i];
    const std::string_view cell = cells_.cell(row, path_columns_[i]);
    const std::optional<int64_t> number = field.digits < 0 ? std::nullopt : whole_number(cell);
    if (cell.empty() || (field.digits >= 0 && !number)) {
      refuse(where_, "line {} has no {} in column {}, so it names no image. Correct or remove it.",
             cells_.line(row), cell.empty() ? "text" : "whole number", name_of(path_columns_[i]));
    }
    path += field.before;
    path += number ? fmt::format("{:0{}}", *number, std::max(field.digits, 1)) : with_slashes(cell);
  }
  return path + template_.end;
}

std::vector<bool> ImageTable::meets(std::string_view condition,
                                    std::vector<int64_t>& columns) const {
  const size_t equals = condition.find('=');
  if (equals == condition.npos || equals == 0) {
    refuse(where_, "'{}' is no condition. Write COLUMN=VALUE or COLUMN!=VALUE, with one of: {}.",
           condition, listed_columns());
  }
  const bool differs = condition[equals - 1] == '!';
  const std::string_view name = condition.substr(0, equals - (differs ? 1 : 0));
  std::string_view value = condition.substr(equals + 1);
  if (value.starts_with('=')) value.remove_prefix(1);
  value = trimmed(value);
  const int64_t column = find_column(name);
  if (column < 0)
    refuse(where_, "has no column '{}'. Its columns are: {}.", name, listed_columns());
  columns.push_back(column);

  const std::string wanted = value_key(value);
  std::vector<bool> met;
  met.reserve(rows_.size());
  for (const int64_t row : rows_)
    met.push_back((value_key(cells_.cell(row, column)) == wanted) != differs);
  // After "!=", a misspelt value would let the held-out rows in.
  if (std::count(met.begin(), met.end(), !differs) == 0 && !value.empty()) {
    std::set<std::string> values;
    for (const int64_t row : rows_) values.emplace(cells_.cell(row, column));
    refuse(where_, "no row has '{}' in column {}. Its values are: {}.", value, name_of(column),
           listed(std::vector(values.begin(), values.end())));
  }
  return met;
}

std::vector<int64_t> ImageTable::select(std::string_view conditions,
                                        std::vector<int64_t>& columns) const {
  if (conditions.empty() || conditions == "all") return rows_;
  std::vector<bool> chosen(rows_.size());
  for (const std::string_view alternative : split_conditions(conditions, '+')) {
    std::vector<bool> all(rows_.size(), true);
    for (const std::string_view condition : split_conditions(alternative, ',')) {
      const std::vector<bool> met = meets(condition, columns);
      for (size_t i = 0; i < all.size(); ++i) all[i] = all[i] && met[i];
    }
    for (size_t i = 0; i < all.size(); ++i) chosen[i] = chosen[i] || all[i];
  }
  std::vector<int64_t> rows;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i]) rows.push_back(rows_[i]);
  }
  if (rows.empty()) refuse(where_, "no row meets '{}'. Check the condition.", conditions);
  return rows;
}

}  // namespace simclr
