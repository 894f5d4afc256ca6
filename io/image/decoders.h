// The decoders whose libraries a build may lack. SIMCLR_WITH_WEBP and its like say which exist.
// Each is as decode_image().
#pragma once

#include <cstddef>
#include <span>

#include "io/image/stored_image.h"

namespace simclr {

void decode_webp(std::span<const std::byte> encoded, Detail detail, StoredImage& image);
// Here `encoded` may be the start of the image's own values.
void decode_tiff(std::span<const std::byte> encoded, Detail detail, StoredImage& image);
void decode_dicom(std::span<const std::byte> encoded, Detail detail, StoredImage& image);

}  // namespace simclr
