// Labels of images that are an array each, from the groups that they are in.
#include <set>
#include <unordered_map>

#include "io/dataset/infer/inference.h"

namespace simclr {
namespace {

// Where each sample is a group that holds an image and one label.
StoredLabels labels_beside(const Container& container, const std::vector<ArrayInfo>& arrays,
                           const NameList& images) {
  std::unordered_map<std::string_view, const ArrayInfo*> label_of_group;
  for (const ArrayInfo& array : arrays) {
    if (array.rows() != 1 || array.row_elements() != 1 ||
        (!array.type.is_text() && (!array.type.is_number() || array.type.variable)) ||
        hints_of(last_component(array.name)).role != ArrayRole::kLabels) {
      continue;
    }
    if (!label_of_group.emplace(parent_of(array.name), &array).second) return {};
  }
  if (label_of_group.empty()) return {};
  std::vector<std::string> texts;
  for (int64_t i = 0; i < images.size(); ++i) {
    const auto found = label_of_group.find(parent_of(images[i]));
    if (found == label_of_group.end()) {
      texts.emplace_back();
    } else if (found->second->type.is_text()) {
      texts.push_back(container.read_strings(*found->second).at(0));
    } else {
      const std::optional<int64_t> label =
          whole_number(container.read_numbers(*found->second).at(0));
      if (!label) return {};
      texts.push_back(std::to_string(*label));
    }
  }
  return labels_from_text(texts, std::ssize(texts));
}

// As in a folder, groups that each hold several images are classes.
StoredLabels labels_from_groups(const std::vector<ArrayInfo>& arrays, const NameList& images) {
  const auto class_of = [](std::string_view name) {
    return std::string(last_component(parent_of(name)));
  };
  std::set<std::string> classes;
  std::vector<std::string> texts;
  for (int64_t i = 0; i < images.size(); ++i)
    classes.insert(texts.emplace_back(class_of(images[i])));
  if (std::ssize(classes) == images.size()) return {};
  const std::set<std::string> own = classes;
  for (const ArrayInfo& array : arrays) {
    const NameHints hints = hints_of(array.name);
    const bool are_labels = hints.role == ArrayRole::kLabels && hints.plain;
    if (could_be_one_image(array) && hints.role != ArrayRole::kOtherData && !are_labels) {
      classes.insert(class_of(array.name));
    }
  }
  const Paths groups(classes.begin(), classes.end());
  const std::vector<std::string_view> splits = splits_among(groups, /*strict=*/true);
  for (size_t i = 0; i < groups.size(); ++i) {
    if (!splits[i].empty() && (own.size() == 1 || !own.contains(groups[i])))
      classes.erase(groups[i]);
  }
  if (classes.size() < 2 || texts.front().empty() || !classes.contains(texts.front())) return {};
  texts.insert(texts.end(), classes.begin(), classes.end());
  return labels_from_text(texts, images.size());
}

}  // namespace

StoredLabels find_group_labels(const Container& container, const std::vector<ArrayInfo>& arrays,
                               const NameList& images) {
  StoredLabels labels = labels_beside(container, arrays, images);
  return labels.values.empty() ? labels_from_groups(arrays, images) : labels;
}

}  // namespace simclr
