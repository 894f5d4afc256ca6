// Draws the random choices behind a view, distributed as torchvision's transforms are.
#pragma once

#include <array>

#include "app/runtime/random_stream.h"
#include "kernels/ops/op.h"

namespace simclr {

// What the network takes: square views, normalised like this.
struct ViewFormat {
  int size = 0;
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> stddev{1, 1, 1};

  // Odd, and near a tenth of the side.
  int blur_size() const { return size / 10 | 1; }
  Augment operation(const Tensor& images, std::span<const AugmentParams> params,
                    const Tensor& views) const;
};

struct AugmentConfig {
  double crop_min_scale = 0.08;
  double flip_probability = 0.5;
  double vertical_flip_probability = 0;
  double jitter_probability = 0.8;
  double jitter_strength = 1;
  double gray_probability = 0.2;
  double blur_probability = 0.5;
};

// Of an image of this size. The draw's `image` is left for the caller.
AugmentParams sample_augment_params(const AugmentConfig& config, RandomStream random, int height,
                                    int width);
// The largest square in the middle, unchanged.
AugmentParams center_crop_params(int height, int width);

}  // namespace simclr
