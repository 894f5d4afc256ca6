#include "io/dataset/infer/label_table.h"

#include <set>
#include <utility>

#include "io/dataset/infer/label_columns.h"
#include "io/dataset/infer/table_cells.h"
#include "io/util/refuse.h"
#include "io/util/sorted.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr int64_t kKeyColumnsTried = 16;

using Indices = std::vector<int64_t>;

// Whether the first column numbers the rows from 0 or 1, in any order.
bool has_index(const CellTable& table, const Indices& rows) {
  const Indices numbers = distinct(unique_numbers(table, rows, 0));
  return table.cells(rows[0]) > 1 && !numbers.empty() && (numbers[0] == 0 || numbers[0] == 1) &&
         numbers.back() - numbers[0] + 1 == std::ssize(rows);
}

bool is_all_one_hot(const CellTable& table, const Indices& rows) {
  Indices columns(table.cells(rows[0]));
  for (int64_t i = 0; i < std::ssize(columns); ++i) columns[i] = i;
  return rows.size() > 2 && is_one_hot(table, rows, columns);
}

std::optional<Matching> match_by_name(const CellTable& table, std::span<const ImageIndex> indices) {
  std::optional<Matching> best;
  std::pair<bool, size_t> best_score;  // whether the column's title fits, and the images found
  for (const ImageIndex& index : indices) {
    for (int64_t column = 0; column < std::min(table.columns(), kKeyColumnsTried); ++column) {
      Matching matching{.key_column = column};
      for (int64_t row = 0; row < table.rows(); ++row) {
        // A count above the titles, or a number in a comment, can look like a numbered file.
        const auto image = index.find(table.cell(row, column));
        if (!image || table.cells(row) < 2 || (column > 0 && table.is_comment(row))) continue;
        matching.rows.push_back(row);
        matching.images.push_back(*image);
      }
      if (matching.rows.empty()) continue;
      const bool first_is_key = column == 0 || !unique_numbers(table, matching.rows, 0).empty();
      matching.titles = find_titles(table, matching.rows[0], first_is_key);
      // So can labels that are numbers.
      const std::string_view title = matching.titles.of(column);
      const std::pair score(titles_names(title), distinct(matching.images).size());
      if (titles_labels(title) || score <= best_score) continue;
      best = std::move(matching);
      best_score = score;
    }
  }
  return best;
}

// Nothing unless the last rows are one an image, below titles, their count, or nothing.
std::optional<Matching> match_by_order(const CellTable& table, int64_t images) {
  const Indices& body = table.body();
  const int64_t above = std::ssize(body) - images;
  if (above < 0) return std::nullopt;
  Matching matching{.rows = {body.begin() + above, body.end()}};
  for (int64_t image = 0; image < images; ++image) matching.images.push_back(image);
  const bool indexed = has_index(table, matching.rows);
  matching.titles = find_titles(table, matching.rows[0], indexed);
  if (indexed && titles_index(matching.titles.of(0))) matching.key_column = 0;
  // A row too few or too many would shift every label.
  const int64_t last = table.cells(matching.rows[0]) - 1;
  if (above == 0) {
    const std::string first = lower_case(table.cell(body[0], last));
    if (images > 1 && is_among(first, {"label", "labels", "class", "target"})) return std::nullopt;
  } else if (const int64_t row = body[above - 1]; whole_number(table.rest(row, 0)) != images) {
    const auto repeats_title = [&](int64_t other) {
      return table.rest(other, 0) == table.rest(row, 0);
    };
    if (row != matching.titles.row || std::ranges::any_of(matching.rows, repeats_title))
      return std::nullopt;
  }
  return matching;
}

// As in CUB, whose list numbers the images folder by folder. Their order in a folder is then moot.
bool follows_folders(const Indices& labels, const ImagesToLabel& images) {
  std::set<std::string> folders;
  std::set<std::pair<std::string, int64_t>> pairs;
  for (int64_t image = 0; image < images.count; ++image) {
    pairs.emplace(*folders.emplace(parent_of(images.path(image))).first, labels[image]);
  }
  return folders.size() > 1 && folders.size() < labels.size() && pairs.size() == folders.size();
}

}  // namespace

TableLabels parse_label_table(std::string_view text, const std::string& where,
                              const std::string& column, const ImagesToLabel& images) {
  text = checked_table_text(text, where);
  const std::string first_image = images.path(0);
  const bool named = !first_image.empty();
  const CellTable table = split_into_cells(text, column, images.count);
  if (table.body().empty()) refuse(where, "is empty. Give a table with one row per image.");
  std::optional<Matching> in_order = match_by_order(table, images.count);
  const auto read = [&](const CellTable& cells, Matching matching, bool in_row_order) {
    return read_matched_labels(cells, std::move(matching), in_row_order, where, column, images);
  };
  if (named && !(in_order && is_all_one_hot(table, in_order->rows))) {
    const auto indices = ImageIndex::shortest(images, text.find_first_of("/\\") != text.npos);
    if (auto matching = match_by_name(table, indices)) return read(table, *matching, false);
    // What follows a name and a space may have commas in it, and need not look like a column.
    const CellTable words = split_at_blanks(text);
    if (auto matching = match_by_name(words, indices);
        matching && words.is_split() &&
        (!in_order || 2 * distinct(matching->images).size() > matching->rows.size())) {
      return read(words, *matching, false);
    }
    if (table.is_split()) {
      if (in_order && in_order->key_column == 0) {
        TableLabels result = read(table, *in_order, false);
        if (follows_folders(result.labels.values, images)) return result;
      }
      refuse(where, "no column names the images, such as {}. Give each row its image's file name.",
             first_image);
    }
  }
  if (!in_order) {
    refuse(where, "has {} rows, titles included, for {} images. Give one row per image, in order.",
           table.body().size(), images.count);
  }
  return read(table, *in_order, true);
}

}  // namespace simclr
