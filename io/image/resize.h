// Cropping and resizing on the host, for images that are too large or too varied to upload whole.
#pragma once

#include <cstddef>
#include <span>

#include "io/image/image.h"

namespace simclr {

// The largest centred crop that has the proportions of `target`.
Crop central_crop(const ImageFormat& image, const ImageFormat& target);

// The same part of a copy of the image that has another size. Each edge goes to the nearest pixel,
// so a side loses less than one, and a crop that is within another stays within it.
Crop rescaled(const Crop& crop, const ImageSize& from, const ImageSize& to);

// Bilinear on half-pixel centres, within the crop, with the triangle widened when shrinking; a crop
// of the target's size is copied. The rows of `out` are `pitch` pixels apart, and have the image's
// depth and channels.
void resize_crop(const Image& image, const Crop& crop, const ImageFormat& target, int pitch,
                 std::span<std::byte> out);

// The whole image, as resize_crop() writes it. With kPad it is as if the image had first been
// centred between black margins, of which the later has any odd pixel.
void resize_whole(const Image& image, Resize how, const ImageFormat& target, int pitch,
                  std::span<std::byte> out);

}  // namespace simclr
