// Stored values as dense, interleaved levels of 8 or 16 bits.
#pragma once

#include <span>

#include "io/dataset/spec.h"
#include "io/image/stored_image.h"

namespace simclr {

enum class Fit : uint8_t { kInside, kClipped, kNotFinite };

// One of the network's channels, in one image.
struct Plane {
  int place = 0;  // among the stored channels
  PixelRange range;
  bool reports_clipping = true;
  Fit fit = Fit::kInside;  // out
};

// The finite values that were measured in these planes lie within it, and it is not empty.
PixelRange extremes_of(const StoredImage& stored, std::span<const Plane> planes);

// Fills `image`, which has its format. It may take `stored`'s memory, and leave its own there.
void to_levels(StoredImage& stored, std::span<Plane> planes, Image& image);

}  // namespace simclr
