// torchvision's colour operations on one pixel in 0..1, free of branches.
#pragma once

#include "kernels/math/host_device.h"

namespace simclr {

struct Rgb {
  float r;
  float g;
  float b;
};

SIMCLR_HOST_DEVICE float smaller(float a, float b) { return a < b ? a : b; }
SIMCLR_HOST_DEVICE float larger(float a, float b) { return a > b ? a : b; }
SIMCLR_HOST_DEVICE float clamp_unit(float value) { return smaller(larger(value, 0.0F), 1.0F); }

SIMCLR_HOST_DEVICE float gray_of(Rgb p) { return 0.2989F * p.r + 0.587F * p.g + 0.114F * p.b; }

// Brightness blends with 0, contrast with the image's mean grey, saturation with the pixel's grey.
SIMCLR_HOST_DEVICE Rgb blend(Rgb p, float other, float factor) {
  const float base = (1.0F - factor) * other;
  return {clamp_unit(factor * p.r + base), clamp_unit(factor * p.g + base),
          clamp_unit(factor * p.b + base)};
}
SIMCLR_HOST_DEVICE float blend(float value, float other, float factor) {
  return clamp_unit(factor * value + (1.0F - factor) * other);
}

// How far below the maximum a channel lies, as a share of the chroma, when the hue is `sixths`
// (from -6 to 12) past the point where that channel starts to fall.
SIMCLR_HOST_DEVICE float hue_drop(float sixths) {
  sixths += sixths < 0.0F ? 6.0F : 0.0F;
  sixths -= sixths >= 6.0F ? 6.0F : 0.0F;
  return clamp_unit(smaller(sixths, 4.0F - sixths));
}

// A turn of the hue in HSV keeps the largest and the smallest channel value.
SIMCLR_HOST_DEVICE Rgb shift_hue(Rgb p, float turns) {
  const float top = larger(p.r, larger(p.g, p.b));
  const float chroma = top - smaller(p.r, smaller(p.g, p.b));
  const float rise = top == p.r ? p.g - p.b : (top == p.g ? p.b - p.r : p.r - p.g);
  const float sector = top == p.r ? 0.0F : (top == p.g ? 2.0F : 4.0F);
  const float sixths = sector + rise / larger(chroma, 1e-30F) + 6.0F * turns;
  return {top - chroma * hue_drop(sixths - 1.0F), top - chroma * hue_drop(sixths + 3.0F),
          top - chroma * hue_drop(sixths + 1.0F)};
}

}  // namespace simclr
