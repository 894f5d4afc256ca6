// What the readers share while a data set is being opened.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "io/util/peers.h"
#include "io/util/refuse.h"

namespace simclr {

struct OpenContext {
  const Peers& peers;
  // HDF5 that is slow to shuffle is decoded into a temporary file when it is at most this large.
  int64_t decode_limit = 0;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  std::vector<std::string> inputs;  // further files that the opened ones take their values from

  void note(std::string text) { add(notes, std::move(text)); }
  void warn(std::string text) { add(warnings, std::move(text)); }

 private:
  static void add(std::vector<std::string>& lines, std::string text) {
    // Only the first are shown, and there may be one for each of a million files.
    const auto end = lines.begin() + std::min<int64_t>(std::ssize(lines), 16);
    if (std::find(lines.begin(), end, text) == end) {
      lines.push_back(std::move(text));
    }
  }
};

}  // namespace simclr
