#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "io/image/stored_image.h"

namespace simclr {

bool is_jpeg_or_png(std::span<const std::byte> bytes);

// Decodes a file of any format that is_image(), and turns the layout as EXIF says. Throws
// UnreadableImage with the cause, whatever part of the image is needed, or MissingDecoder. With
// kHeader, `encoded` may be only the file's start. It must not be the image's own memory.
void decode_image(std::span<const std::byte> encoded, Detail detail, StoredImage& image);

// Where to read a file of this size to, for decode_in_place(). It is the image's own memory.
std::span<std::byte> room_for_file(int64_t size, StoredImage& image);

// As decode_image(), except that the pixels of an uncompressed TIFF stay where they were read.
void decode_in_place(std::span<const std::byte> room, Detail detail, StoredImage& image);

}  // namespace simclr
