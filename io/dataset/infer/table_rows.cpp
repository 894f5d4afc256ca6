#include "io/dataset/infer/table_rows.h"

#include <numeric>
#include <set>

#include "io/dataset/infer/label_columns.h"
#include "io/dataset/infer/names.h"
#include "io/dataset/infer/text_labels.h"
#include "io/dataset/labels/numbers.h"
#include "io/util/refuse.h"
#include "io/util/sorted.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

using Indices = std::vector<int64_t>;

constexpr size_t kMostValuesNamed = 12;

// Unless a piece would be no condition, so that a value may contain the separator.
std::vector<std::string_view> split_conditions(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    const std::string_view piece = text.substr(start, end - start);
    if (piece.find('=') != piece.npos || pieces.empty()) {
      pieces.push_back(piece);
    } else {
      pieces.back() = {pieces.back().begin(), piece.end()};
    }
    start = end + 1;
  }
  return pieces;
}

// Equal for "0" and "0.0", and for "Train" and "train".
std::string value_key(std::string_view text) {
  const std::string key = folded(text);
  // As numpy.savetxt writes it. Without the sign, 12e3 is more likely a code.
  const auto spelt = key.find("e+") == key.npos ? std::nullopt : parse_number(key);
  const std::optional<int64_t> number = spelt ? spelt->whole : identifying_number(key);
  return number ? std::to_string(*number) : key;
}

// Splits and folds are named, but not what could be people.
[[noreturn]] void refuse_value(const ImageTable& table, int64_t column, std::string_view value) {
  std::set<std::string> values;
  for (const int64_t row : table.rows()) values.emplace(table.cells().cell(row, column));
  const bool are_few = values.size() <= kMostValuesNamed && !titles_names(table.name_of(column)) &&
                       values.size() < table.rows().size();
  refuse(table.where(), "no row has '{}' in column {}. {}{}", value, table.name_of(column),
         are_few
             ? fmt::format("Its values are: {}.", listed(std::vector(values.begin(), values.end())))
             : "Check the condition.",
         value.find_first_of(",+") == value.npos
             ? ""
             : " For several values write a=1+a=2, or a!=1,a!=2.");
}

std::vector<bool> meets(const ImageTable& table, std::string_view condition, ChosenRows& chosen) {
  const size_t equals = condition.find('=');
  if (equals == condition.npos || equals == 0) {
    refuse(table.where(),
           "'{}' is no condition. Write COLUMN=VALUE or COLUMN!=VALUE, with one of: {}.", condition,
           table.listed_columns());
  }
  const bool differs = condition[equals - 1] == '!';
  const int64_t column = table.column(condition.substr(0, equals - (differs ? 1 : 0)),
                                      "COLUMN=VALUE or COLUMN!=VALUE");
  chosen.columns.push_back(column);
  std::string_view value = condition.substr(equals + 1);
  if (value.starts_with('=')) value.remove_prefix(1);
  value = trimmed(value);
  // A typed "1,0" is two folds rather than a decimal comma.
  const std::string wanted = value.find(',') == value.npos ? value_key(value) : folded(value);

  const CellTable& cells = table.cells();
  std::vector<bool> met;
  Indices unclear;  // rows that have no value, or a word where a number is asked for
  for (const int64_t row : table.rows()) {
    if (cells.splits_words() && cells.cells(row) != cells.cells(table.rows()[0])) {
      refuse(table.where(),
             "lines {} and {} have different numbers of cells between their spaces, so the columns "
             "are unclear. Separate them with commas.",
             cells.line(table.rows()[0]), cells.line(row));
    }
    const std::string key = value_key(cells.cell(row, column));
    met.push_back((key == wanted) != differs);
    if (key != wanted && (says_no_label(key) || (whole_number(wanted) && !whole_number(key))))
      unclear.push_back(row);
  }
  if (value.empty()) return met;
  // After "!=", a misspelt value would let the held-out rows in.
  if (std::count(met.begin(), met.end(), !differs) == 0) refuse_value(table, column, value);
  if (!unclear.empty()) {
    chosen.warnings.push_back(
        fmt::format("{}: {} of its rows, from line {}, have no {} in column {}, so they {} '{}'.",
                    table.where(), unclear.size(), cells.line(unclear[0]),
                    whole_number(wanted) ? "whole number" : "value", table.name_of(column),
                    differs ? "meet" : "do not meet", condition));
  }
  return met;
}

bool titles_splits(std::string_view title) {
  return std::ranges::any_of(words_of(title), [](const std::string& word) {
    return is_among(word, {"fold", "kfold", "split", "set", "subset", "partition"}) ||
           !split_named(word).empty();
  });
}

// Class names are stored with a run, so a column is not taken for labels only because it is the one
// that is left: it may hold patients' names. A list without titles is `path label` by convention.
Indices guess_label_columns(const ImageTable& table, const ChosenRows& chosen,
                            std::vector<std::string>& warnings) {
  const CellTable& cells = table.cells();
  const Titles& titles = table.titles();
  Indices columns;
  for (int64_t column = 0; column < cells.columns(); ++column) {
    const auto filled = std::ranges::find_if(
        table.rows(), [&](int64_t row) { return !cells.cell(row, column).empty(); });
    if (filled != table.rows().end() && !is_image_name(cells.cell(*filled, column)))
      columns.push_back(column);
  }
  Indices usual = titled_as_labels(titles, columns);
  prefer(usual, [&](int64_t column) { return lower_case(titles.of(column)) == "label"; });
  if (usual.size() == 1) return usual;
  const bool is_titled = titles.row != kNoRow;
  std::erase_if(columns, [&](int64_t column) {
    return std::ranges::count(table.path_columns(), column) > 0 ||
           std::ranges::count(chosen.columns, column) > 0 ||
           (is_titled && (titles_index(titles.of(column)) || titles_splits(titles.of(column))));
  });
  if (is_one_hot(cells, table.rows(), columns)) return columns;
  if (usual.size() > 1) {
    warnings.push_back(fmt::format(
        "{}: its columns {} and {} may each hold the labels, so none are read. Choose with "
        "--label-column.",
        table.where(), titles.of(usual[0]), titles.of(usual[1])));
  }
  if (is_titled || columns.empty()) return {};
  const bool ends_in_words = cells.splits_words() && !cells.is_even_from(table.rows()[0]);
  return columns.size() == 1 || ends_in_words ? Indices{columns[0]} : Indices();
}

}  // namespace

ChosenRows choose_rows(const ImageTable& table, std::string_view conditions) {
  const size_t count = table.rows().size();
  const bool takes_all = conditions.empty() || conditions == "all";
  ChosenRows chosen;
  std::vector<bool> any(count, takes_all);
  for (const std::string_view alternative :
       takes_all ? std::vector<std::string_view>() : split_conditions(conditions, '+')) {
    std::vector<bool> all(count, true);
    for (const std::string_view condition : split_conditions(alternative, ',')) {
      const std::vector<bool> met = meets(table, condition, chosen);
      for (size_t i = 0; i < count; ++i) all[i] = all[i] && met[i];
    }
    for (size_t i = 0; i < count; ++i) any[i] = any[i] || all[i];
  }
  for (size_t i = 0; i < count; ++i) {
    if (any[i]) chosen.positions.push_back(static_cast<int64_t>(i));
  }
  if (chosen.positions.empty()) {
    refuse(table.where(), "no row meets '{}'. A comma means \"and\", and a plus \"or\".",
           conditions);
  }
  if (chosen.positions.size() == count && chosen.columns.size() > 1) {
    chosen.warnings.push_back(
        fmt::format("{}: every row meets '{}'. A comma means \"and\", and a plus \"or\".",
                    table.where(), conditions));
  }
  return chosen;
}

TableLabels read_row_labels(const ImageTable& table, const ChosenRows& chosen,
                            const std::string& column) {
  TableLabels found;
  const Indices columns = column.empty() ? guess_label_columns(table, chosen, found.warnings)
                                         : Indices{table.column(column, "the labels")};
  if (columns.empty()) return found;
  Matching matching{table.path_columns()[0], table.titles(), table.rows(),
                    Indices(table.rows().size())};
  std::iota(matching.images.begin(), matching.images.end(), 0);
  found = read_label_columns(table.cells(), std::move(matching), table.where(), columns);

  StoredLabels& labels = found.labels;
  const Indices all = std::exchange(labels.values, {});
  for (const int64_t value : distinct(all)) labels.elsewhere.push_back(value);
  for (const int64_t position : chosen.positions) labels.values.push_back(all[position]);
  const auto first = std::ranges::find(labels.values, StoredLabels::kMissing);
  const int64_t missing = std::ranges::count(labels.values, StoredLabels::kMissing);
  if (missing > 0) {
    const int64_t row = table.rows()[chosen.positions[first - labels.values.begin()]];
    found.warnings.push_back(fmt::format(
        "{}: {} of the {} images have no label in column {}, such as that of line {}.",
        table.where(), missing, labels.values.size(), found.column, table.cells().line(row)));
  } else if (has_a_class_per_image(labels.values)) {
    found.warnings.push_back(
        fmt::format("{}: column {} gives every image a class of its own. If it does not hold the "
                    "labels, name another with --label-column.",
                    table.where(), found.column));
  }
  if (missing == std::ssize(labels.values)) labels = {};
  return found;
}

}  // namespace simclr
