#include "io/dataset/infer/label_columns.h"

#include <map>
#include <utility>

#include "io/dataset/infer/text_labels.h"
#include "io/dataset/labels/numbers.h"
#include "io/util/refuse.h"
#include "io/util/sorted.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

constexpr int64_t kNone = -1;
constexpr size_t kFewestImagesToRepeatAClass = 12;

using Indices = std::vector<int64_t>;

// The position among `columns` of the row's only 1, beside zeros; or kNone.
int64_t hot_column(const CellTable& table, int64_t row, const Indices& columns) {
  int64_t hot = kNone;
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    const std::optional<int64_t> value = whole_number(table.cell(row, columns[i]));
    if (value != 0 && (value != 1 || std::exchange(hot, i) != kNone)) return kNone;
  }
  return hot;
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

  TableLabels read(const Indices& columns, int64_t images, std::string_view other_labels) const {
    TableLabels result{.in_row_order = in_row_order_,
                       .column = columns.size() == 1 ? name_of(columns[0]) : ""};
    result.labels = collect(columns, images, other_labels, result.warnings);
    for (size_t i = 0; columns.size() > 1 && i < columns.size(); ++i) {
      if (!title(columns[0]).empty()) result.labels.names.emplace_back(title(columns[i]));
    }
    if (columns.size() > 1) result.labels.elsewhere = {0, std::ssize(columns) - 1};
    if (columns.size() == 1) warn_of_cut_names(columns[0], result.warnings);
    return result;
  }

  TableLabels read(const std::string& wanted, const ImagesToLabel& images) {
    const Indices columns = label_columns(wanted);
    TableLabels result = read(columns, images.count, "with :NAME after the file");
    for (int64_t column = 0; in_row_order_ && column < table_.cells(rows_[0]); ++column) {
      if (column != columns[0] && (column == 0 || !title(column).empty()) &&
          titles_index(title(column)))
        warn_of_order(column, result.warnings);
    }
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
      if (unused || (column == matching_.key_column && (!in_row_order_ || wanted.empty())))
        continue;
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
      return (titled && title(column).empty()) || is_image_name(table_.cell(rows_[0], column)) ||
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

  StoredLabels collect(const Indices& columns, int64_t images, std::string_view other_labels,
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
    return infer_text_labels(std::move(texts), images, where_, place, warnings, other_labels);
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
    if (in_row_order_ || unmatched.empty()) return "";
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
    } else if (has_a_class_per_image(values)) {
      result.warnings.push_back(fmt::format(
          "{}: column {} gives every image a class of its own. If it does not hold the labels, "
          "name another with :COLUMN after the file.",
          where_, result.column));
    }
  }

  const CellTable& table_;
  Matching matching_;
  const Indices& rows_;
  bool in_row_order_;
  const std::string& where_;
  int64_t tail_ = kNone;  // the column that takes the rest of each row
};

}  // namespace

Indices unique_numbers(const CellTable& table, const Indices& rows, int64_t column) {
  Indices numbers;
  for (const int64_t row : rows) {
    const std::optional<int64_t> number = whole_number(table.cell(row, column));
    if (!number) return {};
    numbers.push_back(*number);
  }
  return distinct(numbers).size() == numbers.size() ? numbers : Indices();
}

bool is_one_hot(const CellTable& table, const Indices& rows, const Indices& columns) {
  return columns.size() > 1 && std::ranges::all_of(rows, [&](int64_t row) {
           return hot_column(table, row, columns) != kNone;
         });
}

bool has_a_class_per_image(const Indices& labels) {
  return labels.size() >= kFewestImagesToRepeatAClass && distinct(labels).size() == labels.size();
}

TableLabels read_matched_labels(const CellTable& table, Matching matching, bool in_row_order,
                                const std::string& where, const std::string& column,
                                const ImagesToLabel& images) {
  return LabelReader(table, std::move(matching), in_row_order, where).read(column, images);
}

TableLabels read_label_columns(const CellTable& table, Matching matching, const std::string& where,
                               const Indices& columns) {
  const int64_t images = std::ssize(matching.images);
  return LabelReader(table, std::move(matching), /*in_row_order=*/false, where)
      .read(columns, images, "with --label-column, or none with --labels none");
}

}  // namespace simclr
