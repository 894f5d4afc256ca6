// Labels in a file of their own.
#include <map>

#include "io/dataset/formats/records.h"
#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/label_table.h"
#include "io/dataset/infer/table_cells.h"

namespace simclr {
namespace {

// The name, with a gap for each word in turn that has the role. IDX's rank and .gz do not count.
std::vector<std::pair<std::string, std::string>> with_gaps(std::string_view name, ArrayRole role) {
  std::vector<std::string> words =
      words_of(name.substr(0, name.size() - (name.ends_with(".gz") ? 3 : 0)));
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i - 1] == "idx") words[i].clear();
  }
  std::vector<std::pair<std::string, std::string>> found;
  for (size_t gap = 0; gap < words.size(); ++gap) {
    if (role_of_word(words[gap]) != role || words[gap].starts_with("cla")) continue;
    std::string& key = found.emplace_back("", words[gap]).first;
    for (size_t i = 0; i < words.size(); ++i) (key += i == gap ? "*" : words[i]) += ' ';
  }
  return found;
}

}  // namespace

StoredLabels read_label_file(const DataSource& file, std::span<Shard> shards,
                             const std::string& data, Inference& inference) {
  const auto& [path, part] = file;
  const FileKind kind = kind_of_file(path);
  refuse_spreadsheet(path);
  int64_t images = 0;
  for (const Shard& shard : shards) images += shard.spec.count;
  TableLabels found{.in_row_order = true};
  if (const std::shared_ptr<const Container> container = open_container(path, kind)) {
    found.labels =
        find_labels(*container, container->list(), {images, part, data}, found.column, inference);
    for (std::string& linked : container->linked_files())
      inference.inputs.push_back(std::move(linked));
  } else if (extension_of(path) == "bin") {
    found.labels = read_byte_labels(path, images);
  } else {
    const NameList paths = image_paths(shards);
    found = parse_label_table(File(path).text(), path, part,
                              {images, [&](int64_t index) { return std::string(paths[index]); }});
  }
  for (std::string& warning : found.warnings) inference.warn(std::move(warning));
  if (found.labels.values.empty()) return {};
  if (found.in_row_order && (shards.size() > 1 || shards[0].spec.items))
    warn_of_order(path, inference);
  for (Shard& shard : shards)
    std::tie(shard.spec.label_file, shard.spec.label_part) = std::pair(path, found.column);
  inference.inputs.push_back(path);
  return std::move(found.labels);
}

Paths find_label_files(const Paths& files) {
  std::multimap<std::string, std::pair<std::string, std::string>> labels;  // the word, and the file
  std::map<std::string, bool> is_listed;
  Paths found;
  for (const std::string& file : files) {
    const std::string folder = file.substr(0, file.size() - last_component(file).size());
    const auto gaps = with_gaps(last_component(file), ArrayRole::kImages);
    if (!gaps.empty() && !std::exchange(is_listed[folder], true)) {
      std::error_code closed;
      for (const FolderEntry& entry : folder_entries(folder + ".", closed)) {
        if (entry.name.starts_with('.')) continue;
        for (const auto& [key, word] : with_gaps(entry.name, ArrayRole::kLabels)) {
          labels.emplace(folder + key, std::pair(word, folder + entry.name));
        }
      }
    }
    // x goes with y, and anything else with "labels".
    std::vector<std::pair<bool, std::string>> choices;
    for (const auto& [key, word] : gaps) {
      for (auto [each, end] = labels.equal_range(folder + key); each != end; ++each) {
        choices.emplace_back(!each->second.first.starts_with(word == "x" ? "y" : "label"),
                             each->second.second);
      }
    }
    found.push_back(choices.empty() ? ""
                                    : std::min_element(choices.begin(), choices.end())->second);
  }
  return found;
}

void check_order(int64_t count, const std::function<std::string_view(int64_t)>& name,
                 Inference& inference) {
  for (int64_t i = 1; i < count && inference.doubtful_order.empty(); ++i) {
    const std::string_view one = name(i - 1);
    const std::string_view next = name(i);
    if (next < one || natural_less(lower_case(next), lower_case(one))) {
      inference.doubtful_order = fmt::format("{} before {}", one, next);
    }
  }
}

void warn_of_order(const std::string& labels, Inference& inference) {
  if (inference.doubtful_order.empty()) return;
  inference.warn(fmt::format(
      "{}: its labels are matched to the images in order, but that order is in doubt: it has {}. "
      "Give a table of names and labels, or pad the numbers in the names with zeros.",
      labels, inference.doubtful_order));
}

}  // namespace simclr
