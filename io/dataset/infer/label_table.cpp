#include "io/dataset/infer/label_table.h"

#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "io/dataset/infer/names.h"
#include "io/dataset/infer/table_cells.h"
#include "io/dataset/infer/table_titles.h"
#include "io/dataset/infer/text_labels.h"
#include "io/dataset/labels/numbers.h"
#include "io/util/refuse.h"
#include "io/util/sorted.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

constexpr int64_t kNone = -1;
constexpr int64_t kKeyColumnsTried = 16;
constexpr int64_t kFewestImagesToRepeatAClass = 12;

using Indices = std::vector<int64_t>;

struct Matching {
  int64_t key_column = kNone;  // of the images' names or numbers
  Titles titles;
  Indices rows;               // that label an image, rising
  Indices images;             // one for each of them
  bool lists_images = false;  // the table is the data set, and its other rows are other splits
  Indices never_labels;       // unless they are asked for
};

// Nothing unless all are whole numbers, and no two are alike.
Indices unique_numbers(const CellTable& table, const Indices& rows, int64_t column) {
  Indices numbers;
  for (const int64_t row : rows) {
    const std::optional<int64_t> number = whole_number(table.cell(row, column));
    if (!number) return {};
    numbers.push_back(*number);
  }
  return distinct(numbers).size() == numbers.size() ? numbers : Indices();
}

// Whether the first column numbers the rows from 0 or 1, in any order.
bool has_index(const CellTable& table, const Indices& rows) {
  const Indices numbers = distinct(unique_numbers(table, rows, 0));
  return table.cells(rows[0]) > 1 && !numbers.empty() && (numbers[0] == 0 || numbers[0] == 1) &&
         numbers.back() - numbers[0] + 1 == std::ssize(rows);
}

// The position among `columns` of the row's only 1, beside zeros; or kNone.
int64_t hot_column(const CellTable& table, int64_t row, const Indices& columns) {
  int64_t hot = kNone;
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    const std::optional<int64_t> value = whole_number(table.cell(row, columns[i]));
    if (value != 0 && (value != 1 || std::exchange(hot, i) != kNone)) return kNone;
  }
  return hot;
}

bool is_one_hot(const CellTable& table, const Indices& rows, const Indices& columns) {
  return columns.size() > 1 && std::ranges::all_of(rows, [&](int64_t row) {
           return hot_column(table, row, columns) != kNone;
         });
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

class LabelReader {
 public:
  LabelReader(const CellTable& table, Matching matching, bool in_row_order,
              const std::string& where)
      : table_(table),
        matching_(std::move(matching)),
        rows_(matching_.rows),
        in_row_order_(in_row_order),
        where_(where) {
    if (table.splits_words()) find_tail();
  }

  TableLabels read(const std::string& wanted, const ImagesToLabel& images) {
    const Indices columns = label_columns(wanted);
    TableLabels result{.in_row_order = in_row_order_,
                       .column = columns.size() == 1 ? name_of(columns[0]) : ""};
    result.labels = collect(columns, images.count, result.warnings);
    for (size_t i = 0; columns.size() > 1 && i < columns.size(); ++i) {
      if (!title(columns[0]).empty()) result.labels.names.emplace_back(title(columns[i]));
    }
    if (columns.size() > 1) result.labels.elsewhere = {0, std::ssize(columns) - 1};
    for (int64_t column = 0; in_row_order_ && column < table_.cells(rows_[0]); ++column) {
      if (column != columns[0] && (column == 0 || !title(column).empty()) &&
          titles_index(title(column)))
        warn_of_order(column, result.warnings);
    }
    if (columns.size() == 1) warn_of_cut_names(columns[0], result.warnings);
    warn_of_labels(result, images);
    return result;
  }

 private:
  std::string_view title(int64_t column) const { return matching_.titles.of(column); }
  std::string name_of(int64_t column) const {
    return title(column).empty() ? std::to_string(column + 1) : std::string(title(column));
  }
  bool every_row(const std::function<bool(int64_t)>& fits) const {
    return std::ranges::all_of(rows_, fits);
  }

  // Between spaces, a row with more cells than others may end in a name of several words. If not,
  // nothing says which of its cells is in which column.
  void find_tail() {
    const auto cells = [&](int64_t row) { return table_.cells(row); };
    const auto [shortest, longest] = std::ranges::minmax(rows_, {}, cells);
    const int64_t titles = std::ssize(matching_.titles.texts);
    const int64_t width = titles > 0 ? std::min(titles, cells(longest)) : cells(shortest);
    const auto is_number = [&](int64_t row, int64_t column) {
      return parse_number(table_.cell(row, column)).has_value();
    };
    const auto has_no_words_before = [&](int64_t row) {
      for (int64_t column = 0; column + 1 < width; ++column) {
        if (column != matching_.key_column && column > 0 && !is_number(row, column)) return false;
      }
      return true;
    };
    if (cells(longest) > width && width - 1 > matching_.key_column &&
        every_row(has_no_words_before) &&
        every_row([&](int64_t row) { return table_.after_last_run(row) < width; }) &&
        !every_row([&](int64_t row) { return is_number(row, width - 1); }) &&
        !every_row([&](int64_t row) { return is_number(row, cells(row) - 1); })) {
      tail_ = width - 1;
    } else if (titles > 0 && cells(longest) > titles) {
      refuse_uneven(longest, matching_.titles.row);
    } else if (cells(shortest) < cells(longest) &&
               (table_.has_runs() ||
                !every_row([&](int64_t row) { return titles > 0 || has_no_words_before(row); }))) {
      refuse_uneven(shortest, longest);
    } else if (titles > cells(longest) && cells(longest) > 2) {
      matching_.titles.texts.clear();
    }
  }

  [[noreturn]] void refuse_uneven(int64_t row, int64_t other) const {
    refuse(
        where_,
        "line {} has {} cells between its spaces and line {} has {}, so the columns are unclear. "
        "Separate them with commas.",
        table_.line(row), table_.cells(row), table_.line(other), table_.cells(other));
  }

  // One column, or several that are one-hot.
  Indices label_columns(const std::string& wanted) const {
    Indices columns;
    std::vector<std::string> names;
    for (int64_t column = 0; column < (tail_ == kNone ? table_.columns() : tail_ + 1); ++column) {
      const bool unused = every_row([&](int64_t row) { return table_.cell(row, column).empty(); });
      if (unused && wanted.empty() && titles_labels(title(column))) {
        refuse(where_, "its column '{}' is empty for these images. Fill it, or use --labels none.",
               title(column));
      }
      const bool may_label = (in_row_order_ || matching_.lists_images) && !wanted.empty();
      if (unused || (column == matching_.key_column && !may_label)) continue;
      columns.push_back(column);
      names.push_back(name_of(column));
    }
    const auto without = [&](const std::function<bool(int64_t)>& drop) {
      Indices kept = columns;
      std::erase_if(kept, drop);
      return kept;
    };
    if (!wanted.empty()) {
      Indices named =
          without([&](int64_t column) { return folded(title(column)) != folded(wanted); });
      if (named.empty())
        named = without([&](int64_t column) { return whole_number(wanted) != column + 1; });
      if (named.size() == 1) return named;
      refuse(where_, "does not have exactly one column '{}'. Choose from: {}.", wanted,
             listed(names));
    }
    // pandas writes its index under no title.
    const bool titled = !without([&](int64_t column) { return title(column).empty(); }).empty();
    columns = without([&](int64_t column) {
      return std::ranges::count(matching_.never_labels, column) > 0 ||
             (titled && title(column).empty()) || is_image_name(table_.cell(rows_[0], column)) ||
             (matching_.key_column == kNone &&
              is_among(lower_case(title(column)), {"id", "file", "filename", "path", "image_id"}));
    });
    if (columns.empty()) refuse(where_, "has no column of labels. Add one, titled 'label'.");
    if (columns.size() == 1) return columns;
    Indices usual = titled_as_labels(matching_.titles, columns);
    const bool one_hot = is_one_hot(table_, rows_, columns);
    // A comment such as "# one hot labels" only seems to be titles.
    if (usual.size() == 1 && !(one_hot && table_.is_comment(matching_.titles.row))) return usual;
    if (one_hot) return columns;
    refuse(where_,
           "does not show which column has the labels. Use --labels {}:COLUMN with one of: {}.",
           where_, listed(names));
  }

  std::string label_of(int64_t row, const Indices& columns) const {
    if (columns.size() > 1) {
      const int64_t hot = hot_column(table_, row, columns);
      return hot == kNone ? "" : std::to_string(hot);
    }
    std::string label =
        columns[0] == tail_ ? table_.rest(row, tail_) : std::string(table_.cell(row, columns[0]));
    // ImageNet's boxes, each a class and four coordinates.
    if (title(columns[0]) == "PredictionString")
      label.resize(std::min(label.size(), label.find(' ')));
    return is_among(label, {"NA", "N/A", "#N/A", "NaN", "nan", "NULL"}) ? "" : composed(label);
  }

  StoredLabels collect(const Indices& columns, int64_t images,
                       std::vector<std::string>& warnings) const {
    std::vector<std::string> texts(images);
    Indices sources(images);
    std::map<std::string, int64_t> unmatched;
    size_t next = 0;
    for (int64_t row = matching_.titles.row + 1; row < table_.rows(); ++row) {
      const int64_t image =
          next < rows_.size() && rows_[next] == row ? matching_.images[next++] : kNone;
      std::string label = label_of(row, columns);
      if (label.empty()) continue;
      if (image == kNone) {
        // Rows of other splits name classes too. A value that comes once is more likely a total.
        if (table_.is_comment(row) || label == title(columns[0]) || ++unmatched[label] != 2)
          continue;
        texts.push_back(std::move(label));
        sources.push_back(row);
      } else if (texts[image].empty()) {
        texts[image] = std::move(label);
        sources[image] = row;
      } else if (class_key(texts[image]) != class_key(label)) {
        refuse(where_,
               "line {} labels {} '{}', but an earlier line says '{}'. Keep one label per image.",
               table_.line(row), table_.cell(row, matching_.key_column), label, texts[image]);
      }
    }
    const auto place = [&](int64_t text) {
      return fmt::format("line {}", table_.line(sources[text]));
    };
    return infer_text_labels(std::move(texts), images, where_, place, warnings);
  }

  // Images may have been shuffled with the table, or not.
  void warn_of_order(int64_t column, std::vector<std::string>& warnings) const {
    const Indices numbers = unique_numbers(table_, rows_, column);
    const auto fall = std::ranges::is_sorted_until(numbers);
    if (fall == numbers.end()) return;
    warnings.push_back(fmt::format(
        "{}: rows are matched to images in order, but column {} is not in order: line {} "
        "has {} after {}. If that column numbers the images, sort the table by it.",
        where_, name_of(column), table_.line(rows_[fall - numbers.begin()]), fall[0], fall[-1]));
  }

  // Where wide gaps part the other columns, a word and what follows one space may be one name.
  void warn_of_cut_names(int64_t column, std::vector<std::string>& warnings) const {
    const auto may_be_cut = [&](int64_t row) {
      return table_.after_last_run(row) == column && table_.cells(row) > column + 1 &&
             !parse_number(table_.cell(row, column));
    };
    if (column == 0 || column == tail_ || !title(column).empty() || !table_.splits_words() ||
        !every_row(may_be_cut))
      return;
    warnings.push_back(fmt::format(
        "{}: line {} is read as the class '{}'. If it is '{}', separate the columns with commas.",
        where_, table_.line(rows_[0]), table_.cell(rows_[0], column),
        table_.rest(rows_[0], column)));
  }

  // A misspelt name looks like an image that was left unlabelled.
  std::string unmatched_rows() const {
    Indices unmatched;
    for (const int64_t row : table_.body()) {
      if (row > matching_.titles.row && !std::ranges::binary_search(rows_, row))
        unmatched.push_back(row);
    }
    if (in_row_order_ || matching_.lists_images || unmatched.empty()) return "";
    return fmt::format(" Rows that name none of the images: {}, from line {}.", unmatched.size(),
                       table_.line(unmatched[0]));
  }

  void warn_of_labels(TableLabels& result, const ImagesToLabel& images) const {
    const Indices& values = result.labels.values;
    const int64_t missing = std::ranges::count(values, StoredLabels::kMissing);
    if (missing > 0) {
      const int64_t first = std::ranges::find(values, StoredLabels::kMissing) - values.begin();
      const std::string path = images.path(first);
      result.warnings.push_back(fmt::format(
          "{}: {} of the {} images have no label there, such as {}.{}", where_, missing,
          images.count, path.empty() ? fmt::format("image {}", first) : path, unmatched_rows()));
    } else if (images.count >= kFewestImagesToRepeatAClass &&
               distinct(values).size() == values.size()) {
      result.warnings.push_back(fmt::format(
          "{}: column {} gives every image a class of its own. If it does not hold the labels, "
          "name another with {}.",
          where_, result.column,
          matching_.lists_images ? "--label-column" : ":COLUMN after the file"));
    }
  }

  const CellTable& table_;
  Matching matching_;
  const Indices& rows_;
  bool in_row_order_;
  const std::string& where_;
  int64_t tail_ = kNone;  // the column that takes the rest of each row
};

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

TableLabels read_listed_labels(const ListedImages& list, const std::string& where,
                               const std::string& column, const ImagesToLabel& images) {
  Matching matching{list.path_column,      list.titles,       list.rows, Indices(images.count),
                    /*lists_images=*/true, list.other_columns};
  std::iota(matching.images.begin(), matching.images.end(), 0);
  Indices candidates;
  for (int64_t each = 0; each < list.table.columns(); ++each) {
    const std::string_view title = list.titles.of(each);
    const bool divides = std::ranges::any_of(words_of(title), [](const std::string& word) {
      return is_among(word, {"fold", "kfold", "split", "set", "subset", "partition", "patient"});
    });
    const bool is_filled = std::ranges::any_of(list.rows, [&](int64_t row) {
      const std::string_view cell = list.table.cell(row, each);
      return !cell.empty() && !is_image_name(cell);
    });
    if (!titles_labels(title) && (divides || titles_names(title)))
      matching.never_labels.push_back(each);
    if (is_filled && each != list.path_column) candidates.push_back(each);
  }
  const Indices usual = titled_as_labels(list.titles, candidates);
  const std::string wanted =
      column.empty() && usual.size() == 1 ? std::to_string(usual[0] + 1) : column;
  try {
    return LabelReader(list.table, std::move(matching), false, where).read(wanted, images);
  } catch (const InputError& error) {
    // Pre-training needs no labels, so a table of other things is no mistake.
    if (wanted.empty() && usual.empty()) return {};
    if (wanted.empty()) {
      return {.warnings = {fmt::format("{}: its columns {} and {} may each hold the labels, so "
                                       "none are read. Choose with --label-column.",
                                       where, list.titles.of(usual[0]), list.titles.of(usual[1]))}};
    }
    std::string message = error.what();
    constexpr std::string_view kOtherCure = "with :NAME after the file";
    if (const size_t at = message.find(kOtherCure); at != message.npos)
      message.replace(at, kOtherCure.size(), "with --label-column, or none with --labels none");
    throw InputError(message);
  }
}

TableLabels parse_label_table(std::string_view text, const std::string& where,
                              const std::string& column, const ImagesToLabel& images) {
  text = checked_table_text(text, where);
  const std::string first_image = images.path(0);
  const bool named = !first_image.empty();
  const CellTable table = split_into_cells(text, column, images.count);
  if (table.body().empty()) refuse(where, "is empty. Give a table with one row per image.");
  std::optional<Matching> in_order = match_by_order(table, images.count);
  const auto read = [&](const CellTable& cells, Matching matching, bool in_row_order) {
    return LabelReader(cells, std::move(matching), in_row_order, where).read(column, images);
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
