// Weight normalisation of one row v, from the sum of its squares.
#pragma once

#include <cmath>

#include "kernels/math/host_device.h"

namespace simclr {

// 1 / max(|v|, smallest), which passes NaN on.
SIMCLR_HOST_DEVICE float inverse_norm(float squares, float smallest) {
  const float norm = sqrtf(squares);
  return 1 / (norm < smallest ? smallest : norm);
}

// From the gradient g at the normalised row to that at v.
class WeightNormGradient {
 public:
  // `product` is v . g.
  SIMCLR_HOST_DEVICE WeightNormGradient(float squares, float product, float smallest)
      : scale_(inverse_norm(squares, smallest)),
        along_(product * scale_ * scale_),
        is_padding_(squares == 0) {}

  SIMCLR_HOST_DEVICE float operator()(float v, float g) const {
    return is_padding_ ? 0.0F : (g - along_ * v) * scale_;
  }

 private:
  float scale_;
  float along_;
  bool is_padding_;
};

}  // namespace simclr
