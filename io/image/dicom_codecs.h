// JPEG 2000 and JPEG-LS, as DICOM encapsulates them. DCMTK lacks the first, and CharLS 2 is faster
// than its own copy of CharLS.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/image/stored_image.h"

namespace simclr {

struct Codestream {
  std::vector<int32_t> samples;  // interleaved
  int bits = 0;
};

// Both throw UnreadableImage, and do so before decoding if the size is not that of `expected`.
Codestream decode_jpeg_2000(std::span<const uint8_t> encoded, const PixelLayout& expected);
Codestream decode_jpeg_ls(std::span<const uint8_t> encoded, const PixelLayout& expected);

}  // namespace simclr
