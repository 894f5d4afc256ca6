// The orientation tag of EXIF and TIFF.
#pragma once

#include <string_view>

#include "io/image/stored_image.h"

namespace simclr {

inline constexpr std::string_view kExifHeader("Exif\0\0", 6);

// From 1 to 8 in a valid file. The block may start with kExifHeader.
int exif_orientation(std::string_view block);

PixelLayout upright(PixelLayout layout, int orientation);

}  // namespace simclr
