// Data augmentation: from stored images to the views that the network takes.
#pragma once

#include <array>

#include "kernels/math/augment_params.h"
#include "kernels/ops/common.h"

namespace simclr {

// Crop, resize, flip, jitter, grey, blur, then (value - mean) / stddev; all in floating point.
struct Augment {
  Tensor images;  // [images, H, W, 3]; kU8 or kU16, whose full range is 0..1
  std::span<const AugmentParams> params;  // one per view
  int blur_size = 1;                      // odd, and blur_size / 2 < S
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> stddev{1, 1, 1};
  Tensor views;  // out: [views, S, S, kViewChannels]

  static constexpr const char* kName = "augment";
  OpCost cost() const { return {0, bytes_of(images, views)}; }
};
SIMCLR_DECLARE_KERNELS(Augment)
SIMCLR_DECLARE_SCRATCH(Augment)

}  // namespace simclr
