#include "io/dataset/infer/label_table.h"

#include <csv.h>

#include <map>
#include <unordered_map>

#include "io/util/name_list.h"
#include "io/dataset/infer/names.h"
#include "io/util/refuse.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

constexpr int64_t kNone = -1;
constexpr size_t kSniffedBytes = 1 << 16;
constexpr int64_t kHeaderSearchRows = 50;
constexpr int64_t kKeyColumnsTried = 16;
constexpr int kDeepestKey = 8;

// The rows that have something in them.
class Table {
 public:
  Table(std::string_view text, char delimiter) {
    csv_parser parser{};
    csv_init(&parser, CSV_REPALL_NL);
    csv_set_delim(&parser, delimiter);
    csv_set_space_func(&parser, [](unsigned char letter) -> int { return letter == ' '; });
    csv_parse(&parser, text.data(), text.size(), end_cell, end_row, this);
    csv_fini(&parser, end_cell, end_row, this);
    csv_free(&parser);
  }

  int64_t rows() const { return std::ssize(rows_); }
  int64_t columns() const { return columns_; }
  int64_t line(int64_t row) const { return rows_[row].line; }
  int64_t filled_cells(int64_t row) const { return rows_[row].filled; }
  // Empty beyond the row's end, and in the row kNone.
  std::string_view cell(int64_t row, int64_t column) const {
    if (row == kNone || column >= rows_[row].cells) return {};
    return cells_[rows_[row].first_cell + column];
  }

 private:
  struct Row {
    int64_t first_cell = 0;
    int64_t line = 1;
    int32_t cells = 0;
    int32_t filled = 0;
  };

  static void end_cell(void* bytes, size_t count, void* table) {
    Table& self = *static_cast<Table*>(table);
    const std::string_view cell = trimmed({static_cast<char*>(bytes), count});
    self.cells_.push_back(cell);
    ++self.open_.cells;
    self.open_.filled += cell.empty() ? 0 : 1;
  }

  static void end_row(int terminator, void* table) {
    Table& self = *static_cast<Table*>(table);
    if (self.open_.filled > 0) self.rows_.push_back(self.open_);
    self.columns_ = std::max<int64_t>(self.columns_, self.open_.cells);
    const bool same_break = terminator == '\n' && self.after_return_ && self.open_.cells == 0;
    self.after_return_ = terminator == '\r';
    self.open_ = {self.cells_.size(), self.open_.line + (same_break ? 0 : 1)};
  }

  NameList cells_;
  std::vector<Row> rows_;
  Row open_;
  int64_t columns_ = 0;
  bool after_return_ = false;
};

// The first that splits most rows. A space comes last, as in ImageNet's lists.
char find_delimiter(std::string_view text, bool images_have_names) {
  for (const char delimiter : std::string_view(images_have_names ? "\t;,| " : "\t;,|")) {
    const Table start(text.substr(0, kSniffedBytes), delimiter);
    int64_t split = 0;
    for (int64_t row = 0; row < start.rows(); ++row) split += start.filled_cells(row) > 1 ? 1 : 0;
    if (2 * split > start.rows()) return delimiter;
  }
  return ',';
}

bool has_word(std::string_view title, std::initializer_list<std::string_view> usual) {
  const std::vector<std::string> words = words_of(title);
  return std::any_of(words.begin(), words.end(),
                     [usual](const std::string& word) { return is_among(word, usual); });
}

bool titles_labels(std::string_view title) {
  return has_word(title, {"label", "labels", "class", "classes", "classname", "target", "category",
                          "y", "diagnosis", "species", "breed"});
}

bool titles_names(std::string_view title) {
  return !titles_labels(title) && has_word(title, {"id", "file", "filename", "fname", "name",
                                                   "path", "filepath", "image", "imageid", "img"});
}

// Such as "3.5" or "3,5".
bool is_fraction(std::string_view text) {
  return text.find_first_not_of("-0123456789.,") == text.npos &&
         std::count_if(text.begin(), text.end(),
                       [](char letter) { return letter == '.' || letter == ','; }) == 1 &&
         !whole_number(text);
}

// The row of titles: among the leading rows, below any caption, or kNone.
int64_t find_header(const Table& table, int64_t first_data_row) {
  const int64_t end = std::min(first_data_row, kHeaderSearchRows);
  const int64_t least_cells = std::min<int64_t>(2, table.filled_cells(first_data_row));
  int64_t best = kNone;
  int best_score = -1;
  for (int64_t row = 0; row < end; ++row) {
    if (table.filled_cells(row) < least_cells) continue;
    bool names = false;
    bool labels = false;
    bool numbers = false;
    for (int64_t column = 0; column < table.columns(); ++column) {
      const std::string_view cell = table.cell(row, column);
      const bool file_name = !extension_of(cell).empty() || cell.find('/') != cell.npos;
      names |= !file_name && titles_names(cell);
      labels |= titles_labels(cell);
      numbers |= file_name || whole_number(cell).has_value();
    }
    const int score = numbers && !(names && labels) ? -1 : int{names} + int{labels};
    if (score > best_score) std::tie(best, best_score) = std::pair(row, score);
  }
  return best;
}

// Finds an image by the end of its path. A loose key ignores letter case, the extension, and the
// leading zeros that a spreadsheet drops.
class ImageIndex {
 public:
  ImageIndex(int depth, bool loose) : depth_(depth), loose_(loose) {}

  ImageIndex deeper() const { return {depth_ + 1, loose_}; }

  // False if two images have one key.
  bool fill(const ImagesToLabel& images) {
    indices_.reserve(images.count);
    for (int64_t index = 0; index < images.count; ++index) {
      if (!indices_.emplace(key(images.path(index)), index).second) return false;
    }
    return true;
  }

  int64_t find(std::string_view cell) const {
    const auto found = indices_.find(key(std::string(cell)));
    return cell.empty() || found == indices_.end() ? kNone : found->second;
  }

 private:
  std::string key(std::string path) const {
    std::replace(path.begin(), path.end(), '\\', '/');
    std::string_view above = path;
    for (int level = 0; level < depth_; ++level) above = parent_of(above);
    path.erase(0, above.empty() ? 0 : above.size() + 1);
    if (!loose_) return path;
    const std::string extension = extension_of(path);
    if (is_among(extension, {"jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "dcm"})) {
      path.resize(path.size() - extension.size() - 1);
    }
    const std::optional<int64_t> number = whole_number(path);
    return number ? std::to_string(*number) : folded(path);
  }

  int depth_;
  bool loose_;
  std::unordered_map<std::string, int64_t> indices_;
};

struct Matching {
  int64_t key_column = kNone;
  int64_t header = kNone;
  std::vector<int64_t> image_of_row;
  std::pair<bool, int64_t> score{false, 0};  // whether its title fits, and the images found
};

void try_columns(const Table& table, const ImageIndex& index, int64_t images, Matching& best) {
  for (int64_t column = 0; column < std::min(table.columns(), kKeyColumnsTried); ++column) {
    Matching matching{.key_column = column, .image_of_row = std::vector<int64_t>(table.rows())};
    std::vector<bool> found(images);
    int64_t first_row = kNone;
    for (int64_t row = 0; row < table.rows(); ++row) {
      const int64_t image = matching.image_of_row[row] = index.find(table.cell(row, column));
      if (image == kNone) continue;
      if (first_row == kNone) first_row = row;
      found[image] = true;
    }
    if (first_row == kNone) continue;
    matching.header = find_header(table, first_row);
    const std::string_view title = table.cell(matching.header, column);
    // Numbers that are labels can look like the names of numbered files.
    if (titles_labels(title)) continue;
    matching.score = {titles_names(title), std::count(found.begin(), found.end(), true)};
    if (matching.score > best.score) best = std::move(matching);
  }
}

Matching match_by_name(const Table& table, std::string_view text, const ImagesToLabel& images) {
  Matching best;
  for (const bool loose : {true, false}) {
    for (int depth = 1; depth <= kDeepestKey; ++depth) {
      ImageIndex index(depth, loose);
      if (!index.fill(images)) continue;
      // One folder more tells train/1.jpg from test/1.jpg, so it wins a tie.
      ImageIndex deeper = index.deeper();
      if (text.find_first_of("/\\") != std::string_view::npos && deeper.fill(images)) {
        try_columns(table, deeper, images.count, best);
      }
      try_columns(table, index, images.count, best);
      return best;
    }
  }
  return best;
}

Matching match_by_order(const Table& table, const std::string& where, int64_t images) {
  const int64_t first = table.rows() - images;
  Matching matching{.header = first > 0 ? find_header(table, first) : kNone};
  const bool titles_as_data = first == 0 && table.rows() > 1 &&
                              !whole_number(table.cell(0, table.columns() - 1)) &&
                              is_among(lower_case(table.cell(0, table.columns() - 1)),
                                       {"label", "labels", "class", "target"});
  if (first < 0 || matching.header != first - 1 || titles_as_data) {
    refuse(where, "has {} rows, titles included, for {} images. Give one row an image, in order.",
           table.rows(), images);
  }
  for (int64_t row = 0; row < table.rows(); ++row) {
    matching.image_of_row.push_back(std::max(row - first, kNone));
  }
  return matching;
}

// One column, or several that are one-hot.
std::vector<int64_t> label_columns(const Table& table, const Matching& matching,
                                   const std::string& where, const std::string& wanted) {
  std::vector<int64_t> columns;
  std::vector<std::string> titles;
  for (int64_t column = 0; column < table.columns(); ++column) {
    bool used = false;
    for (int64_t row = 0; row < table.rows() && !used; ++row) {
      used = matching.image_of_row[row] != kNone && !table.cell(row, column).empty();
    }
    const std::string_view title = table.cell(matching.header, column);
    if (!used && wanted.empty() && titles_labels(title)) {
      refuse(where, "its column '{}' is empty for these images. Fill it, or use --labels none.",
             title);
    }
    // pandas writes its index under no title.
    if (!used || column == matching.key_column || (matching.header != kNone && title.empty()))
      continue;
    columns.push_back(column);
    titles.push_back(title.empty() ? std::to_string(column + 1) : std::string(title));
  }
  const auto those = [&](const std::function<bool(const std::string&)>& fits) {
    std::vector<int64_t> chosen;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (fits(titles[i])) chosen.push_back(columns[i]);
    }
    return chosen;
  };
  if (!wanted.empty()) {
    std::vector<int64_t> named =
        those([&](const std::string& title) { return folded(title) == folded(wanted); });
    if (named.size() == 1) return named;
    refuse(where, "has no one column '{}'. Choose from: {}.", wanted, listed(titles));
  }
  if (columns.empty() ||
      (columns.size() == 1 && matching.key_column == kNone &&
       has_word(titles[0], {"id", "file", "filename", "path"}) && titles_names(titles[0]))) {
    refuse(where, "has no column of labels. Add one, titled 'label'.");
  }
  if (columns.size() == 1) return columns;
  if (std::vector<int64_t> usual = those(titles_labels); usual.size() == 1) return usual;
  bool one_hot = matching.header != kNone && columns.size() > 1;
  for (int64_t row = 0; row < table.rows() && one_hot; ++row) {
    if (matching.image_of_row[row] == kNone) continue;
    int64_t ones = 0;
    for (const int64_t column : columns) {
      const std::optional<int64_t> value = whole_number(table.cell(row, column));
      ones += value == 0 ? 0 : value == 1 ? 1 : 2;
    }
    one_hot = ones == 1;
  }
  if (one_hot) return columns;
  refuse(where,
         "does not show which column has the labels. Use --labels {}:COLUMN with one of: {}.",
         where, listed(titles));
}

StoredLabels collect(const Table& table, const Matching& matching,
                     const std::vector<int64_t>& columns, const std::string& where,
                     int64_t images) {
  const auto label_of = [&](int64_t row) {
    if (columns.size() == 1) {
      const std::string_view cell = table.cell(row, columns[0]);
      return composed(is_among(cell, {"NA", "N/A", "#N/A", "NaN", "nan", "NULL"}) ? "" : cell);
    }
    const auto hot = std::find_if(columns.begin(), columns.end(), [&](int64_t column) {
      return whole_number(table.cell(row, column)) == 1;
    });
    return hot == columns.end() ? "" : std::to_string(hot - columns.begin());
  };
  std::vector<std::string> texts(images);
  std::map<std::string, int64_t> unmatched;
  for (int64_t row = matching.header + 1; row < table.rows(); ++row) {
    const int64_t image = matching.image_of_row[row];
    std::string label = label_of(row);
    if (label.empty() || label == table.cell(matching.header, columns[0])) continue;
    if (image == kNone) {
      ++unmatched[label];
    } else if (is_fraction(label)) {
      refuse(where,
             "line {} has {}, which is not a class. Name a column of classes, with :COLUMN after "
             "the file.",
             table.line(row), label);
    } else if (texts[image].empty()) {
      texts[image] = std::move(label);
    } else if (texts[image] != label) {
      refuse(where,
             "line {} labels {} '{}', but an earlier line says '{}'. Keep one label an image.",
             table.line(row), table.cell(row, matching.key_column), label, texts[image]);
    }
  }
  // Rows of other splits name classes too. A value that comes once is more likely a total.
  for (const auto& [label, rows] : unmatched) {
    if (rows > 1) texts.push_back(label);
  }
  StoredLabels labels = labels_from_text(texts, images);
  for (size_t i = 0; columns.size() > 1 && i < columns.size(); ++i) {
    labels.names.emplace_back(table.cell(matching.header, columns[i]));
  }
  return labels;
}

}  // namespace

TableLabels parse_label_table(std::string_view text, const std::string& where,
                               const std::string& column, const ImagesToLabel& images) {
  if (text.find('\0') != std::string_view::npos) {
    refuse(where, "is not a table in UTF-8 text. Save it as \"CSV UTF-8\".");
  }
  if (text.starts_with("\ufeff")) text.remove_prefix(3);
  const std::string first_image = images.path(0);
  const Table table(text, find_delimiter(text, !first_image.empty()));
  if (table.rows() == 0) refuse(where, "is empty. Give a table with a row an image.");
  // One column cannot hold both names and labels.
  const bool by_name = !first_image.empty() && table.columns() > 1;
  const Matching matching =
      by_name ? match_by_name(table, text, images) : match_by_order(table, where, images.count);
  if (by_name && matching.key_column == kNone) {
    refuse(where, "no column names the images, such as {}. Give each row its image's file name.",
           first_image);
  }
  return {collect(table, matching, label_columns(table, matching, where, column), where,
                 images.count), !by_name};
}

}  // namespace simclr
