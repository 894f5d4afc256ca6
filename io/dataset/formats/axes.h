// The order of an array's axes, as letters: N for the images, H for rows, W for columns and C for
// channels. Brackets hold axes that are flattened into one, of square images: "N(CHW)".
#pragma once

#include <span>
#include <string_view>

#include "io/image/stored_image.h"

namespace simclr {

bool are_valid_axes(std::string_view axes);
int rank_of_axes(std::string_view axes);

// The side of a square of this many pixels; 0 if there is none, or it is too small to be an image.
int64_t square_side(int64_t pixels);

// `shape` is one image's. It may lack C, as a grey one among colour ones does. Throws
// UnreadableImage.
PixelLayout layout_of(std::string_view axes, std::span<const int64_t> shape);

}  // namespace simclr
