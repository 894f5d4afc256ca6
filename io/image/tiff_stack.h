// What the pages of a TIFF are, by the description that ImageJ or an OME writer left in the first.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace simclr {

[[noreturn]] void refuse_stack(int64_t count, std::string_view of);

// Such writers store measurements, so a palette only says how to display them.
bool describes_microscopy(std::string_view description);

// Which of the full-size pages holds each channel; one entry if one page holds them all. `samples`
// is per pixel of a page. Throws UnreadableImage if the pages are anything but one image.
std::vector<int64_t> pages_of_channels(std::string_view description, int64_t pages, int samples);

}  // namespace simclr
