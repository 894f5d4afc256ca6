// Data augmentation: from stored images to the views that the network takes.
#pragma once

#include <array>

#include "kernels/math/augment_params.h"
#include "kernels/ops/common.h"

namespace simclr {

// What all views of a batch have in common.
struct AugmentKind {
  bool rgb = true;  // or else each channel is jittered on its own
  bool rotates = false;
};

// Crop, resize, flip, rotate, jitter, grey, blur, solarise, then (value - mean) / stddev; all in
// floating point.
struct Augment {
  Tensor images;  // [images, H, W, C]; kU8 or kU16, whose full range is 0..1
  std::span<const AugmentParams> params;  // one per view
  AugmentKind kind;
  int blur_size = 1;  // odd, and blur_size / 2 < S
  std::array<float, kMaxChannels> mean{};
  std::array<float, kMaxChannels> stddev = [] {
    std::array<float, kMaxChannels> ones{};
    ones.fill(1);
    return ones;
  }();
  Tensor views;  // out: [views, S, S, view_channels(C)]

  static constexpr const char* kName = "augment";
  OpCost cost() const { return {0, bytes_of(images, views)}; }
};
SIMCLR_DECLARE_KERNELS(Augment)
SIMCLR_DECLARE_SCRATCH(Augment)

}  // namespace simclr
