#include "io/dataset/source.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "io/util/file_system.h"
#include "io/util/refuse.h"

namespace simclr {
namespace {

bool has_wildcard(std::string_view path) { return path.find_first_of("*?[") != path.npos; }

struct NumberRange {
  size_t start;  // of its text
  size_t end;
  int first;
  int last;
  int digits;
};

std::optional<NumberRange> find_number_range(const std::string& path) {
  for (size_t start = path.find('{'); start != path.npos; start = path.find('{', start + 1)) {
    char first[10] = {};
    char last[10] = {};
    int length = 0;
    if (std::sscanf(&path[start], "{%9[0-9]..%9[0-9]}%n", first, last, &length) == 2 &&
        length > 0 && std::stoi(first) <= std::stoi(last)) {
      return NumberRange{start, start + length, std::stoi(first), std::stoi(last),
                         static_cast<int>(std::strlen(first))};
    }
  }
  return std::nullopt;
}

}  // namespace

DataSource parse_source(const std::string& text) {
  for (size_t end = text.size(); end != std::string::npos && end > 0;
       end = text.rfind(':', end - 1)) {
    if (path_exists(text.substr(0, end))) {
      return {text.substr(0, end), text.substr(std::min(end + 1, text.size()))};
    }
  }
  const size_t colon = std::min(text.rfind(':'), text.size());
  return {text.substr(0, colon), text.substr(std::min(colon + 1, text.size()))};
}

bool names_a_label_file(const std::string& labels) {
  const std::string path = parse_source(labels).path;
  return labels != "none" && path_exists(path) && !is_folder(path);
}

bool is_pattern(const std::string& path) {
  return !path_exists(path) && (has_wildcard(path) || find_number_range(path));
}

std::vector<std::string> files_of_pattern(const std::string& pattern) {
  const std::optional<NumberRange> range = find_number_range(pattern);
  if (!range) {
    if (!has_wildcard(pattern) && !path_exists(pattern)) refuse_missing(pattern);
    const std::vector<std::string> files = matching_paths(pattern);
    if (files.empty()) refuse(pattern, "no file matches this pattern. Check the path.");
    return files;
  }
  std::vector<std::string> files;
  for (int number = range->first; number <= range->last; ++number) {
    const std::string one = fmt::format("{}{:0{}}{}", pattern.substr(0, range->start), number,
                                        range->digits, pattern.substr(range->end));
    for (std::string& file : files_of_pattern(one)) files.push_back(std::move(file));
  }
  return files;
}

std::string with_wildcards(std::string pattern) {
  while (const std::optional<NumberRange> range = find_number_range(pattern))
    pattern.replace(range->start, range->end - range->start, "*");
  return pattern;
}

std::vector<std::string> parts_of(std::string_view text) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == '+') {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

void refuse_missing(const std::string& path) {
  if (path.find("://") != std::string::npos) {
    refuse(path, "is an address, not a path. Download the data first.");
  }
  refuse(path, "no such file or folder. Check the path, and that every node can see it.");
}

}  // namespace simclr
