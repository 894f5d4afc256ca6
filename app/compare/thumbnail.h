// Images at the size that the page needs.
#pragma once

#include <string>

#include "io/image/image.h"

namespace simclr {

struct Picture {
  // A copy of an 8-bit RGB PNG that is small enough for a page. Throws UnreadableImage.
  static Picture from_png(std::string_view png);

  std::string png;
  int height = 0;
  int width = 0;
};

// A small PNG of the whole image. Channels that are not RGB are grey squares, row by row.
std::string thumbnail_png(const Image& image, bool is_rgb);

}  // namespace simclr
