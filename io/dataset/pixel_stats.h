// Measurements of a fixed sample of a data set's images.
#pragma once

#include <array>

#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// Of the values that were added. Before any is, its width is negative.
struct Extremes : PixelRange {
  Extremes() : PixelRange{INFINITY, -INFINITY} {}
  void add(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

struct ImageStats {
  int64_t index = 0;
  Extremes all;
  Extremes pairs;  // what two neighbouring pixels both reach, so without lone ones
};

struct PixelStats {
  ImageFormat size;  // mixed if the sample's are
  int channels = 0;  // the most
  ElementType type;  // the deepest
  std::optional<ElementType> other_type;
  bool full_range = true;  // the format defines it

  // Of the colour channels of the images whose type is of that kind.
  std::vector<ImageStats> images;
  std::vector<double> values;  // sorted: a few thousand of each image, and its extremes
  std::array<Extremes, 3> colours;

  // Of second and fourth channels, which are not read, as shares of any unsigned type's range.
  Extremes ignored;
  int64_t image_with_ignored = 0;

  PixelRange extremes() const { return {values.front(), values.back()}; }
  double share_within(const PixelRange& range) const;
  // Floats are often 8-bit pixels that were divided by 255.
  bool is_on_8_bit_levels(const PixelRange& range) const;
};

// With `one_type`, only images of the deepest type count. Throws InputError if no sampled image can
// be read, or one is not finite.
PixelStats measure_pixels(const StoredImages& images, bool one_type);

}  // namespace simclr
