// The values of --pixel-range and --channels. Parsing throws InputError with what is expected.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/dataset/spec.h"

namespace simclr {

// One or more of LOW,HIGH or LOW..HIGH, with commas between them.
std::vector<PixelRange> parse_pixel_ranges(const std::string& text);
std::string to_text(std::span<const PixelRange> ranges);

// Numbers and spans such as 0-3, with commas between them. Empty for `all`.
std::vector<int> parse_channels(const std::string& text);

}  // namespace simclr
