#include "io/dataset/source.h"

#include <algorithm>

#include "io/util/file_system.h"
#include "io/util/refuse.h"

namespace simclr {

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
  return !path_exists(path) && path.find_first_of("*?[") != std::string::npos;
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
