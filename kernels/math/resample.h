// Where the resize, the rotation and the blur take a pixel from.
#pragma once

#include <cmath>

#include "kernels/math/augment_params.h"

namespace simclr {

// The source pixels [first, last) behind one output pixel of a bilinear resize on half-pixel
// centres. The triangle widens when shrinking, and is cut off at the edges of the crop, so the
// weights must be divided by their sum.
struct ResizeWindow {
  int first;
  int last;
  float centre;
  float inverse_radius;

  SIMCLR_HOST_DEVICE float weight(int source) const {
    const float distance = fabsf(static_cast<float>(source) + 0.5F - centre) * inverse_radius;
    return distance < 1.0F ? 1.0F - distance : 0.0F;
  }
};

// The pixels `first` and `first + 1`, of which the second has the weight `share`.
struct ResizePair {
  int first;
  float share;
};

// What the windows of one axis have in common, so that a window costs no division.
class ResizeWindows {
 public:
  SIMCLR_HOST_DEVICE ResizeWindows(int source_size, int output_size)
      : source_size_(source_size),
        scale_(static_cast<float>(source_size) / static_cast<float>(output_size)),
        radius_(scale_ > 1.0F ? scale_ : 1.0F),
        inverse_radius_(1.0F / radius_) {}

  SIMCLR_HOST_DEVICE ResizeWindow window(int output) const {
    const float centre = centre_of(output);
    // NOLINTBEGIN(bugprone-incorrect-roundings): a negative bound is cut off at zero anyway
    const int first = static_cast<int>(centre - radius_ + 0.5F);
    const int last = static_cast<int>(centre + radius_ + 0.5F);
    // NOLINTEND(bugprone-incorrect-roundings)
    return {first > 0 ? first : 0, last < source_size_ ? last : source_size_, centre,
            inverse_radius_};
  }

  // Unless the axis shrinks, every window lies within two pixels.
  SIMCLR_HOST_DEVICE bool has_pairs() const { return scale_ <= 1.0F && source_size_ >= 2; }

  SIMCLR_HOST_DEVICE ResizePair pair(int output) const {
    const float position = fmaxf(centre_of(output) - 0.5F, 0.0F);
    const int below = static_cast<int>(position);
    const int first = below < source_size_ - 2 ? below : source_size_ - 2;
    return {first, fminf(position - static_cast<float>(first), 1.0F)};
  }

 private:
  SIMCLR_HOST_DEVICE float centre_of(int output) const {
    return scale_ * (static_cast<float>(output) + 0.5F);
  }

  int source_size_;
  float scale_;
  float radius_;
  float inverse_radius_;
};

SIMCLR_HOST_DEVICE ResizeWindow resize_window(int output, int source_size, int output_size) {
  return ResizeWindows(source_size, output_size).window(output);
}

// The two by two pixels that a rotated one blends. Those outside the view are black, and `first` is
// from -1 to the view's size.
struct RotatedPixel {
  ResizePair down;
  ResizePair across;
};

// In fixed point, because a float's error would grow with the view. `x` and `y` are in half pixels.
SIMCLR_HOST_DEVICE RotatedPixel rotated_from(Rotation rotation, int row, int column, int size) {
  constexpr int kPoint = 31;
  const int64_t cosine = static_cast<int32_t>(rotation.cosine * 0x1p30F);
  const int64_t sine = static_cast<int32_t>(rotation.sine * 0x1p30F);
  const int y = 2 * row - (size - 1);
  const int x = 2 * column - (size - 1);
  const auto pair = [size](int64_t offset) {
    const int64_t position = (int64_t{size - 1} << (kPoint - 1)) + offset;
    const auto first = static_cast<int>(position >> kPoint);
    const auto fraction = static_cast<int32_t>(position & ((int64_t{1} << kPoint) - 1));
    const bool is_near = first >= -1 && first < size;
    return ResizePair{is_near ? first : size, static_cast<float>(fraction) * 0x1p-31F};
  };
  return {pair(sine * x + cosine * y), pair(cosine * x - sine * y)};
}

// Not normalised.
SIMCLR_HOST_DEVICE float blur_weight(int offset, float sigma) {
  const float x = static_cast<float>(offset) / sigma;
  return expf(-0.5F * x * x);
}

// Mirrors an index about the edge pixels, which are not repeated.
SIMCLR_HOST_DEVICE int reflect(int index, int size) {
  const int from_start = index < 0 ? -index : index;
  const int from_end = 2 * (size - 1) - index;
  return from_start < from_end ? from_start : from_end;
}

}  // namespace simclr
