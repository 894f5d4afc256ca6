// What the readers share while a data set is being opened.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/data/dataset.h"
#include "io/input_error.h"

namespace simclr {

// Throws InputError: "WHERE: cause. Cure."
template <typename... Values>
[[noreturn]] void refuse(std::string_view where, fmt::format_string<Values...> cause_and_cure,
                         Values&&... values) {
  throw InputError(std::string(where) + ": " +
                   fmt::format(cause_and_cure, std::forward<Values>(values)...));
}

struct Opening {
  OpenOptions options;
  const Peers& peers;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;

  void note(std::string text) { add(notes, std::move(text)); }
  void warn(std::string text) { add(warnings, std::move(text)); }

 private:
  static void add(std::vector<std::string>& lines, std::string text) {
    if (std::find(lines.begin(), lines.end(), text) == lines.end()) {
      lines.push_back(std::move(text));
    }
  }
};

}  // namespace simclr
