// Which array of a container holds the labels.
#include <set>

#include "io/dataset/formats/label_array.h"
#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/text_labels.h"

namespace simclr {
namespace {

bool could_be_labels(const ArrayInfo& array) {
  const bool plain = array.type.is_text() || (array.type.is_number() && !array.type.variable);
  return plain && array.rank() > 0 && (array.rank() <= 2 || array.row_elements() == 1);
}

// As NumPy's savez and many tutorials leave them: `classes` as strings, and not one an image.
bool names_classes(const ArrayInfo& array, int64_t images) {
  if (!array.type.is_text() || array.rank() != 1) return false;
  return hints_of(array.name).role == ArrayRole::kClassNames ||
         (array.rows() != images &&
          is_among(lower_case(last_component(array.name)), {"classes", "categories"}));
}

std::vector<std::string> words_but_split(const std::string& name) {
  std::vector<std::string> words = words_of(name);
  std::erase_if(words, [](const std::string& word) { return !split_named(word).empty(); });
  return words;
}

Arrays same_in_other_splits(const std::vector<ArrayInfo>& arrays, const ArrayInfo& chosen) {
  Arrays others;
  if (hints_of(chosen.name).split.empty()) return others;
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
    return !is_list_of(*array, images) || hints_of(array->name).role != ArrayRole::kNone ||
           !array->type.is_integer();
  });
  if (arrays.size() != 1) return {};
  const Peers alone;
  OpenContext unheard{alone};
  const std::vector<double> values = container.read_numbers(*arrays.front(), &unheard);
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
  const std::string_view split = hints_of(search.beside).split;
  const auto is_usual = [](const ArrayInfo* array) {
    return hints_of(array->name).role == ArrayRole::kLabels;
  };
  if (search.own_file && search.wanted.empty()) {
    std::erase_if(found, [&](const ArrayInfo* array) {
      const std::string_view own = hints_of(array->name).split;
      return array->name == search.beside ||
             (own != split && (!own.empty() || (array->rows() != search.images &&
                                                !is_list_of(*array, search.images))));
    });
    if (std::none_of(found.begin(), found.end(), is_usual)) {
      return unnamed_labels(container, found, search.images);
    }
  }
  prefer(found, is_usual);
  prefer(found, [&](const ArrayInfo* array) { return hints_of(array->name).split == split; });
  prefer(found, [&](const ArrayInfo* array) {
    return search.own_file && parent_of(array->name) == parent_of(search.beside);
  });
  prefer(found, [&](const ArrayInfo* array) {
    return array->rows() == search.images || is_list_of(*array, search.images);
  });
  prefer(found, [](const ArrayInfo* array) { return hints_of(array->name).plain; });
  return found;
}

std::optional<StoredLabels> read_labels(const Container& container, const ArrayInfo& array,
                                        const Arrays& other_splits, int64_t images,
                                        Inference& inference) {
  if (!array.type.is_text())
    return read_label_array(container, array, other_splits, images, inference);
  std::vector<std::string> texts = container.read_strings(array, &inference);
  if (std::ssize(texts) != images) return std::nullopt;
  for (const ArrayInfo* other : other_splits) {
    for (std::string& text : container.read_strings(*other, &inference))
      texts.push_back(std::move(text));
  }
  try {
    const auto place = [](int64_t index) { return fmt::format("row {}", index); };
    return infer_text_labels(texts, images, container.where(array.name), place, inference.warnings);
  } catch (const InputError&) {
    return labels_from_text(texts, images);  // what is stored as text, such as "250.1", is a name
  }
}

}  // namespace

StoredLabels find_labels(const Container& container, const std::vector<ArrayInfo>& arrays,
                         const LabelSearch& search, std::string& chosen, Inference& inference) {
  const bool asked_for = !inference.options.labels.empty();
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
      read_labels(container, array, same_in_other_splits(arrays, array), search.images, inference);
  if (!labels) {
    constexpr std::string_view kCause =
        "does not give one class an image (as whole numbers, one-hot rows or strings)";
    if (asked_for) refuse(where, "{}. Name other labels.", kCause);
    inference.warn(
        fmt::format("{}: {}, so there are no labels. --labels names others.", where, kCause));
    return {};
  }
  chosen = array.name;
  if (search.own_file && search.wanted.empty() && hints_of(array.name).role != ArrayRole::kLabels &&
      !array.name.starts_with("arr_")) {
    inference.warn(where +
                   ": is taken for the labels, as the only list of repeated integers. Confirm that "
                   "with --labels " +
                   array.name + ", or give --labels none.");
  }
  const std::string_view own = hints_of(array.name).split;
  const std::string_view wanted = hints_of(search.beside).split;
  if (search.wanted.empty() && !own.empty() && !wanted.empty() && own != wanted) {
    inference.warn(fmt::format("{}: labels images of the split '{}'. Check that it is meant to.",
                               where, wanted));
  }
  Arrays names = select_part(arrays, "");
  std::erase_if(names,
                [&](const ArrayInfo* other) { return !names_classes(*other, search.images); });
  prefer(names,
         [&](const ArrayInfo* other) { return parent_of(other->name) == parent_of(array.name); });
  if (labels->names.empty() && names.size() == 1) labels->names = container.read_strings(*names[0]);
  return std::move(*labels);
}

}  // namespace simclr
