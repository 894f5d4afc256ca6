// One axis of the resize and of the blur.
#pragma once

#include <cmath>

#include "kernels/math/host_device.h"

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

SIMCLR_HOST_DEVICE ResizeWindow resize_window(int output, int source_size, int output_size) {
  const float scale = static_cast<float>(source_size) / static_cast<float>(output_size);
  const float radius = scale > 1.0F ? scale : 1.0F;
  const float centre = scale * (static_cast<float>(output) + 0.5F);
  // NOLINTBEGIN(bugprone-incorrect-roundings): a negative bound is cut off at zero anyway
  const int first = static_cast<int>(centre - radius + 0.5F);
  const int last = static_cast<int>(centre + radius + 0.5F);
  // NOLINTEND(bugprone-incorrect-roundings)
  return {first > 0 ? first : 0, last < source_size ? last : source_size, centre, 1.0F / radius};
}

// Not normalised.
SIMCLR_HOST_DEVICE float blur_weight(int offset, float sigma) {
  const float x = static_cast<float>(offset) / sigma;
  return expf(-0.5F * x * x);
}

// Mirrors an index about the edge pixels, which are not repeated.
SIMCLR_HOST_DEVICE int reflect(int index, int size) {
  if (index < 0) return -index;
  return index < size ? index : 2 * (size - 1) - index;
}

}  // namespace simclr
