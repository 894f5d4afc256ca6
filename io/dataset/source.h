// PATH[:PART], as --data and --labels take it.
#pragma once

#include <algorithm>
#include <string>

#include "io/util/file_system.h"

namespace simclr {

struct Spec {
  std::string path;
  std::string part;
};

// A colon may also be part of a name, so the longest path that exists wins.
inline Spec parse_spec(const std::string& text) {
  for (size_t end = text.size(); end != std::string::npos && end > 0;
       end = text.rfind(':', end - 1)) {
    if (path_exists(text.substr(0, end))) {
      return {text.substr(0, end), text.substr(std::min(end + 1, text.size()))};
    }
  }
  const size_t colon = std::min(text.rfind(':'), text.size());
  return {text.substr(0, colon), text.substr(std::min(colon + 1, text.size()))};
}

// Whether this value of --labels is FILE[:PART], and not a word or the name of an array.
inline bool names_a_label_file(const std::string& labels) {
  const std::string path = parse_spec(labels).path;
  return labels != "none" && path_exists(path) && !is_folder(path);
}

}  // namespace simclr
