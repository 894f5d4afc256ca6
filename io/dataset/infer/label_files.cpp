#include "io/dataset/infer/label_files.h"

#include <cctype>
#include <map>

#include "io/dataset/infer/label_arrays.h"
#include "io/dataset/infer/label_table.h"
#include "io/dataset/infer/names.h"
#include "io/dataset/formats/records.h"
#include "io/util/unicode.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

void append_numbers(const std::vector<int64_t>& numbers, std::string& message) {
  const size_t count = numbers.size();
  message += as_text(std::as_bytes(std::span(&count, 1)));
  message += as_text(std::as_bytes(std::span(numbers)));
}

std::vector<int64_t> take_numbers(std::string_view& message) {
  size_t count = 0;
  message.remove_prefix(message.copy(reinterpret_cast<char*>(&count), sizeof(count)));
  std::vector<int64_t> numbers(count);
  message.remove_prefix(
      message.copy(reinterpret_cast<char*>(numbers.data()), sizeof(int64_t) * count));
  return numbers;
}

// Matching a million names takes seconds and memory, so one process does it.
StoredLabels read_table(const std::string& path, const std::string& column,
                        const StoredImages& images, const Peers& peers) {
  const std::string message = peers.once_a_job([&] {
    const auto longest_path = [&images](int64_t index) {
      const std::string name = images.name(index);
      const std::string where = images.where(index);
      return !name.empty() && where.ends_with("/" + name) ? where : name;
    };
    const StoredLabels labels =
        parse_label_table(File(path).text(), path, column, {images.size(), longest_path}).labels;
    std::string text;
    append_numbers(labels.values, text);
    append_numbers(labels.elsewhere, text);
    for (const std::string& name : labels.names) (text += name) += '\0';
    return text;
  });
  std::string_view rest = message;
  StoredLabels labels{.values = take_numbers(rest), .elsewhere = take_numbers(rest)};
  for (; !rest.empty(); rest.remove_prefix(labels.names.back().size() + 1)) {
    labels.names.emplace_back(rest.substr(0, rest.find('\0')));
  }
  return labels;
}

// Tables are typed by hand, and "Cat" beside "cat." is rarely two classes.
void warn_of_twins(const std::vector<std::string>& classes, const std::string& path,
                   Opening& opening) {
  std::map<std::string, std::string> seen;
  for (const std::string& name : classes) {
    std::string key = folded(name);
    std::erase_if(key, [](char letter) { return letter == ' ' || letter == '.' || letter == '_'; });
    const auto [first, is_new] = seen.emplace(key, name);
    if (is_new) continue;
    return opening.warn(
        fmt::format("{}: '{}' and '{}' are read as two classes. If they are one, spell them alike.",
                    path, first->second, name));
  }
}

}  // namespace

StoredLabels read_label_file(const std::string& path, const std::string& part,
                             const StoredImages& images, const std::string& data,
                             Opening& opening) {
  const FileKind kind = kind_of_file(path);
  if (is_among(extension_of(path), {"xlsx", "xls", "ods", "numbers"})) {
    refuse(path, "is a spreadsheet. Save it as \"CSV UTF-8\".");
  }
  if (const std::shared_ptr<const Container> container = open_container(path, kind)) {
    return find_labels(*container, container->list(),
                       {.images = images.size(), .wanted = part, .beside = data}, opening);
  }
  opening.note(fmt::format("Labels: {}.", path));
  if (extension_of(path) == "bin") return read_byte_labels(path, images.size());
  StoredLabels labels = read_table(path, part, images, opening.peers);
  warn_of_twins(labels.names, path, opening);
  const auto missing =
      std::find(labels.values.begin(), labels.values.end(), StoredLabels::kMissing);
  if (missing != labels.values.end()) {
    opening.warn(fmt::format("{}: {} of the {} images have no label there, such as {}.", path,
                             std::count(missing, labels.values.end(), StoredLabels::kMissing),
                             images.size(), images.where(missing - labels.values.begin())));
  }
  return labels;
}

std::string find_label_file(const std::string& images_path) {
  constexpr std::pair<std::string_view, std::string_view> kCounterparts[] = {
      {"images-idx3", "labels-idx1"},
      {"images.idx3", "labels.idx1"},
      {"images", "labels"},
      {"Images", "Labels"},
      {"image", "label"},
      {"imgs", "labels"},
      {"data", "labels"},
      {"data", "label"},
      {"data", "targets"},
      {"x", "y"},
      {"X", "y"},
      {"X", "Y"}};
  const size_t name_start = images_path.size() - last_component(images_path).size();
  const auto is_letter = [&](size_t at) {
    return at < images_path.size() &&
           std::isalpha(static_cast<unsigned char>(images_path[at])) != 0;
  };
  for (const auto& [ours, theirs] : kCounterparts) {
    for (size_t at = images_path.find(ours, name_start); at != std::string::npos;
         at = images_path.find(ours, at + 1)) {
      if ((is_letter(at - 1) && ours != "X") || is_letter(at + ours.size())) continue;
      std::string path = std::string(images_path).replace(at, ours.size(), theirs);
      std::string other_packing =
          path.ends_with(".gz") ? path.substr(0, path.size() - 3) : path + ".gz";
      if (path_exists(path)) return path;
      if (path_exists(other_packing)) return other_packing;
    }
  }
  return {};
}

}  // namespace simclr
