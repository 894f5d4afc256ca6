// The two ways to treat a view's channels: as one RGB colour, or each on its own.
//
// Contrast blends with a mean of the view as it is just then, so a pixel's jitter has two parts: up
// to that step, and from it on.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/math/augment_params.h"
#include "kernels/math/colour.h"
#include "kernels/tensor.h"

namespace simclr::cuda {

SIMCLR_DEVICE void add_weighted(Rgb& sum, float weight, Rgb pixel) {
  sum = {sum.r + weight * pixel.r, sum.g + weight * pixel.g, sum.b + weight * pixel.b};
}
SIMCLR_DEVICE void add_weighted(float4& sum, float weight, float4 pixel) {
  sum = {sum.x + weight * pixel.x, sum.y + weight * pixel.y, sum.z + weight * pixel.z,
         sum.w + weight * pixel.w};
}
SIMCLR_DEVICE Rgb scaled(Rgb p, float scale) { return {p.r * scale, p.g * scale, p.b * scale}; }
SIMCLR_DEVICE float4 scaled(float4 p, float scale) {
  return {p.x * scale, p.y * scale, p.z * scale, p.w * scale};
}
SIMCLR_DEVICE float4 as_word(Rgb pixel) { return {pixel.r, pixel.g, pixel.b, 0.0F}; }
SIMCLR_DEVICE float4 as_word(float4 pixel) { return pixel; }

// A block has all three channels.
class RgbColours {
 public:
  using Value = Rgb;
  static constexpr int kMeans = 1;  // of the grey
  static SIMCLR_HOST_DEVICE int words(int /*channels*/) { return 1; }

  SIMCLR_DEVICE RgbColours(const AugmentParams& aug, int /*channels*/, int /*word*/)
      : brightness_(aug.brightness),
        contrast_(aug.contrast),
        saturation_(aug.saturation),
        hue_(aug.hue),
        jitter_(aug.jitter),
        gray_(aug.gray) {
    if (!jitter_) return;
    Steps steps = 0;
#pragma unroll
    for (int i = kJitterSteps - 1; i >= 0; --i) {
      if (aug.order[i] == JitterStep::kContrast) {
        late_steps_ = steps;
        steps = 0;
      } else {
        steps = steps << 8 | code_of(aug.order[i]);
      }
    }
    early_steps_ = steps;
  }

  static SIMCLR_DEVICE int channels() { return 3; }
  SIMCLR_DEVICE bool needs_means() const { return jitter_; }

  template <class Sample>
  static SIMCLR_DEVICE Rgb load(const Sample* pixel) {
    return {static_cast<float>(pixel[0]), static_cast<float>(pixel[1]),
            static_cast<float>(pixel[2])};
  }

  SIMCLR_DEVICE Rgb before_contrast(Rgb pixel) const { return jittered(pixel, early_steps_); }
  static SIMCLR_DEVICE void add_to(float (&sums)[kMeans], Rgb pixel) { sums[0] += gray_of(pixel); }
  SIMCLR_DEVICE Rgb from_contrast(Rgb pixel, const float (&means)[kMeans]) const {
    if (jitter_) pixel = jittered(blend(pixel, means[0], contrast_), late_steps_);
    const float gray = gray_of(pixel);
    return gray_ ? Rgb{gray, gray, gray} : pixel;
  }

 private:
  // A byte a step from the lowest on, and then zeros. An indexed array would be in local memory.
  using Steps = uint32_t;
  static SIMCLR_DEVICE Steps code_of(JitterStep step) { return static_cast<Steps>(step) + 1; }

  SIMCLR_DEVICE Rgb jittered(Rgb pixel, Steps steps) const {
#pragma unroll 1
    for (; steps != 0; steps >>= 8) {
      const Steps code = steps & 0xFF;
      if (code == code_of(JitterStep::kHue)) {
        pixel = shift_hue(pixel, hue_);
      } else if (code == code_of(JitterStep::kSaturation)) {
        pixel = blend(pixel, gray_of(pixel), saturation_);
      } else {
        pixel = blend(pixel, 0, brightness_);
      }
    }
    return pixel;
  }

  float brightness_;
  float contrast_;
  float saturation_;
  float hue_;
  bool jitter_;
  bool gray_;
  Steps early_steps_ = 0;
  Steps late_steps_ = 0;
};

// A block has four channels, which are one word of the view's pixel. Those past the end are zeros.
class SeparateColours {
 public:
  using Value = float4;
  static constexpr int kMeans = kViewChannels;
  static SIMCLR_HOST_DEVICE int words(int channels) {
    return view_channels(channels) / kViewChannels;
  }

  SIMCLR_DEVICE SeparateColours(const AugmentParams& aug, int channels, int word)
      : factors_(aug.channels + word * kViewChannels),
        channels_(channels),
        first_(word * kViewChannels),
        jitter_(aug.jitter),
        brightness_is_first_(aug.brightness_is_first()) {}

  SIMCLR_DEVICE int channels() const { return channels_; }
  SIMCLR_DEVICE bool needs_means() const { return jitter_; }

  template <class Sample>
  SIMCLR_DEVICE float4 load(const Sample* pixel) const {
    const auto at = [&](int i) {
      return first_ + i < channels_ ? static_cast<float>(pixel[first_ + i]) : 0.0F;
    };
    return {at(0), at(1), at(2), at(3)};
  }

  SIMCLR_DEVICE float4 before_contrast(float4 pixel) const {
    return jitter_ && brightness_is_first_ ? brightened(pixel) : pixel;
  }
  static SIMCLR_DEVICE void add_to(float (&sums)[kMeans], float4 pixel) {
    sums[0] += pixel.x;
    sums[1] += pixel.y;
    sums[2] += pixel.z;
    sums[3] += pixel.w;
  }
  SIMCLR_DEVICE float4 from_contrast(float4 p, const float (&means)[kMeans]) const {
    if (!jitter_) return p;
    const auto at = [&](int i, float value) {
      return blend(value, means[i], factors_[i].contrast);
    };
    p = {at(0, p.x), at(1, p.y), at(2, p.z), at(3, p.w)};
    return brightness_is_first_ ? p : brightened(p);
  }

 private:
  SIMCLR_DEVICE float4 brightened(float4 p) const {
    const auto at = [&](int i, float value) { return blend(value, 0, factors_[i].brightness); };
    return {at(0, p.x), at(1, p.y), at(2, p.z), at(3, p.w)};
  }

  const ChannelJitter* factors_;
  int channels_;
  int first_;
  bool jitter_;
  bool brightness_is_first_;
};

}  // namespace simclr::cuda
