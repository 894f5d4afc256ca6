#include "app/loader/pixel_options.h"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "io/util/input_error.h"
#include "io/util/limits.h"
#include "io/util/text.h"
#include "kernels/math/channels.h"

namespace simclr {

std::vector<PixelRange> parse_pixel_ranges(const std::string& text) {
  if (text == kPerImageName) return {kPerImage};
  std::string numbers = text + ",";
  for (size_t dots = 0; (dots = numbers.find("..")) != std::string::npos;)
    numbers.erase(dots, 1)[dots] = ',';
  std::istringstream words(numbers);
  std::vector<PixelRange> ranges;
  while (!(words >> std::ws).eof()) {
    PixelRange& range = ranges.emplace_back();
    char inner = 0;
    char outer = 0;
    if (!(words >> range.low >> inner >> range.high >> outer) || inner != ',' || outer != ',' ||
        range.low >= range.high || !std::isfinite(range.width())) {
      throw InputError(
          "two rising numbers, as in 0,4095, such a pair for each channel, or per-image");
    }
  }
  return ranges;
}

std::string to_text(std::span<const PixelRange> ranges) {
  std::string text;
  for (const PixelRange& range : ranges)
    text += fmt::format("{}{},{}", text.empty() ? "" : ",", range.low, range.high);
  return text;
}

std::vector<int> parse_channels(const std::string& text) {
  if (lower_case(trimmed(text)) == "all") return {};
  std::istringstream words(text + ",");
  std::vector<int> channels;
  while (!(words >> std::ws).eof()) {
    int first = -1;
    char mark = 0;
    words >> first >> mark;
    int last = first;
    if (mark == '-') words >> last >> mark;
    if (!words || mark != ',' || first < 0 || last < first || last >= kMaxStoredChannels ||
        std::ssize(channels) + last - first >= kMaxChannels) {
      throw InputError(fmt::format("all, or up to {} channel numbers from 0, as in 3,2,1 or 0-7,11",
                                   kMaxChannels));
    }
    while (first <= last) channels.push_back(first++);
  }
  return channels;
}

}  // namespace simclr
