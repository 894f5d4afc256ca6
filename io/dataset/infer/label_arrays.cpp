#include "io/dataset/infer/label_arrays.h"

#include <set>

#include "io/util/limits.h"
#include "io/dataset/infer/names.h"

namespace simclr {
namespace {

using Arrays = std::vector<const ArrayInfo*>;

// MATLAB and some courses store them as [1, N].
bool is_list_of(const ArrayInfo& array, int64_t count) {
  return (array.rows() == count && array.row_elements() == 1) ||
         (array.rows() == 1 && array.row_elements() == count && !array.type.variable);
}

bool could_be_labels(const ArrayInfo& array) {
  const bool plain = array.type.is_text() || (array.type.is_number() && !array.type.variable);
  return plain && array.rank() > 0 && (array.rank() <= 2 || array.row_elements() == 1);
}

// As NumPy's savez and many tutorials leave them: `classes` as strings, and not one an image.
bool names_classes(const ArrayInfo& array, int64_t images) {
  if (!array.type.is_text() || array.rank() != 1) return false;
  return meaning_of(array.name).role == ArrayRole::kClassNames ||
         (array.rows() != images &&
          is_among(lower_case(last_component(array.name)), {"classes", "categories"}));
}

std::optional<StoredLabels> read_one_hot(const Container& container, const ArrayInfo& array,
                                         Opening& opening) {
  StoredLabels labels;
  const int64_t classes = array.row_elements();
  if (classes > kMaxClasses) return std::nullopt;
  const std::shared_ptr<const Rows> rows = container.open_rows(array, opening);
  std::vector<std::byte> bytes;
  for (int64_t row = 0; row < array.rows(); ++row) {
    rows->read(row, bytes);
    int64_t hot = StoredLabels::kMissing;
    bool sound = true;
    with_numbers(bytes.data(), make_native(bytes, array.type), [&](auto load) {
      for (int64_t i = 0; i < classes; ++i) {
        if (load(i) == 0) continue;
        sound &= load(i) == 1 && hot == StoredLabels::kMissing;
        hot = i;
      }
    });
    if (!sound) return std::nullopt;
    labels.values.push_back(hot);
  }
  labels.elsewhere = {0, classes - 1};
  return labels;
}

std::optional<std::vector<int64_t>> read_whole_numbers(const Container& container,
                                                       const ArrayInfo& array) {
  std::vector<int64_t> values;
  for (const double number : container.read_numbers(array)) {
    const std::optional<int64_t> value = whole_number(number);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

// Null if the values are not classes.
std::optional<StoredLabels> read_labels(const Container& container, const ArrayInfo& array,
                                        const Arrays& other_splits, int64_t images,
                                        Opening& opening) {
  if (array.type.is_text()) {
    std::vector<std::string> texts = container.read_strings(array);
    if (std::ssize(texts) != images) return std::nullopt;
    for (const ArrayInfo* other : other_splits) {
      for (std::string& text : container.read_strings(*other)) texts.push_back(std::move(text));
    }
    return labels_from_text(texts, images);
  }
  if (!is_list_of(array, images)) return read_one_hot(container, array, opening);
  std::optional<std::vector<int64_t>> values = read_whole_numbers(container, array);
  if (!values) return std::nullopt;
  std::set<int64_t> elsewhere;
  for (const ArrayInfo* other : other_splits) {
    if (const auto more = read_whole_numbers(container, *other)) {
      elsewhere.insert(more->begin(), more->end());
    }
  }
  return StoredLabels{.values = std::move(*values),
                      .elsewhere = {elsewhere.begin(), elsewhere.end()}};
}

std::vector<std::string> words_but_split(const std::string& name) {
  std::vector<std::string> words = words_of(name);
  std::erase_if(words, [](const std::string& word) { return !split_named(word).empty(); });
  return words;
}

Arrays same_in_other_splits(const std::vector<ArrayInfo>& arrays, const ArrayInfo& chosen) {
  Arrays others;
  if (meaning_of(chosen.name).split.empty()) return others;
  for (const ArrayInfo& array : arrays) {
    if (&array != &chosen && could_be_labels(array) &&
        array.type.is_text() == chosen.type.is_text() &&
        (array.row_elements() == 1 || array.rows() == 1) &&
        words_but_split(array.name) == words_but_split(chosen.name)) {
      others.push_back(&array);
    }
  }
  return others;
}

// With no usual name to go by, the only list of whole numbers or strings that repeats itself.
Arrays unnamed_labels(const Container& container, Arrays arrays, int64_t images) {
  std::erase_if(arrays, [&](const ArrayInfo* array) {
    return !is_list_of(*array, images) || meaning_of(array->name).role != ArrayRole::kNone ||
           !array->type.is_integer();
  });
  if (arrays.size() != 1) return {};
  const std::vector<double> values = container.read_numbers(*arrays.front());
  const std::set<double> classes(values.begin(), values.end());
  return classes.size() < values.size() ? arrays : Arrays();
}

Arrays candidates(const Container& container, const std::vector<ArrayInfo>& arrays,
                  const LabelSearch& search) {
  Arrays found = select_part(arrays, search.wanted);
  const bool named = !search.wanted.empty() && found.size() == 1;
  std::erase_if(found, [&](const ArrayInfo* array) {
    return !could_be_labels(*array) || (!named && names_classes(*array, search.images));
  });
  const std::string_view split = meaning_of(search.beside).split;
  const auto is_usual = [](const ArrayInfo* array) {
    return meaning_of(array->name).role == ArrayRole::kLabels;
  };
  if (search.own_file && search.wanted.empty()) {
    std::erase_if(found, [&](const ArrayInfo* array) {
      const std::string_view own = meaning_of(array->name).split;
      return array->name == search.beside ||
             (own != split && (!own.empty() || !is_list_of(*array, search.images)));
    });
    if (std::none_of(found.begin(), found.end(), is_usual)) {
      return unnamed_labels(container, found, search.images);
    }
  }
  prefer(found, is_usual);
  prefer(found, [&](const ArrayInfo* array) { return meaning_of(array->name).split == split; });
  prefer(found, [&](const ArrayInfo* array) {
    return search.own_file && parent_of(array->name) == parent_of(search.beside);
  });
  prefer(found, [&](const ArrayInfo* array) {
    return array->rows() == search.images || is_list_of(*array, search.images);
  });
  prefer(found, [](const ArrayInfo* array) { return meaning_of(array->name).plain; });
  return found;
}

}  // namespace

std::vector<const ArrayInfo*> select_part(const std::vector<ArrayInfo>& arrays,
                                          std::string_view part) {
  while (part.starts_with('/')) part.remove_prefix(1);
  while (part.ends_with('/')) part.remove_suffix(1);
  const std::string group = std::string(part) + "/";
  const std::string_view split = split_named(part);
  const std::function<bool(const std::string&)> rules[] = {
      [&](const std::string& name) { return part.empty() || name == part; },
      [&](const std::string& name) { return name.starts_with(group); },
      [&](const std::string& name) { return !split.empty() && meaning_of(name).split == split; },
      [&](const std::string& name) {
        return lower_case(name + "/").starts_with(lower_case(group));
      }};
  Arrays selected;
  for (const auto& rule : rules) {
    for (const ArrayInfo& array : arrays) {
      if (rule(array.name)) selected.push_back(&array);
    }
    if (!selected.empty()) break;
  }
  return selected;
}

std::string describe_arrays(const std::vector<const ArrayInfo*>& arrays) {
  std::vector<std::string> lines;
  lines.reserve(arrays.size());
  for (const ArrayInfo* array : arrays) {
    lines.push_back(array->name.empty() ? array->describe()
                                        : fmt::format("{} ({})", array->name, array->describe()));
  }
  return listed(lines);
}

StoredLabels find_labels(const Container& container, const std::vector<ArrayInfo>& arrays,
                         const LabelSearch& search, Opening& opening) {
  const bool asked_for = !opening.options.labels.empty();
  const Arrays found = candidates(container, arrays, search);
  if (found.empty() && !asked_for) return {};
  if (found.empty()) {
    refuse(container.where(search.wanted),
           "has no labels. The file holds {}; name one with --labels.",
           describe_arrays(select_part(arrays, "")));
  }
  if (found.size() > 1) {
    refuse(container.path(),
           "the labels could be {}. Choose with --labels {}NAME, or --labels none.",
           describe_arrays(found), search.own_file ? "" : container.path() + ":");
  }
  const ArrayInfo& array = *found.front();
  const std::string where = container.where(array.name);
  if (array.rows() != search.images && !is_list_of(array, search.images)) {
    refuse(where,
           "has {} labels for {} images. Name the right ones with --labels, or use --labels none.",
           array.rows() == 1 ? array.row_elements() : array.rows(), search.images);
  }
  std::optional<StoredLabels> labels =
      read_labels(container, array, same_in_other_splits(arrays, array), search.images, opening);
  if (!labels) {
    constexpr std::string_view kCause =
        "does not give one class an image (as whole numbers, one-hot rows or strings)";
    if (asked_for) refuse(where, "{}. Name other labels.", kCause);
    opening.warn(
        fmt::format("{}: {}, so there are no labels. --labels names others.", where, kCause));
    return {};
  }
  opening.note(fmt::format("Labels: {}, {}.", where, array.describe()));
  Arrays names = select_part(arrays, "");
  std::erase_if(names,
                [&](const ArrayInfo* other) { return !names_classes(*other, search.images); });
  prefer(names,
         [&](const ArrayInfo* other) { return parent_of(other->name) == parent_of(array.name); });
  if (labels->names.empty() && names.size() == 1) labels->names = container.read_strings(*names[0]);
  return std::move(*labels);
}

}  // namespace simclr
