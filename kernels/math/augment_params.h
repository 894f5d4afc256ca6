#pragma once

#include <cstdint>

#include "kernels/math/channels.h"
#include "kernels/math/host_device.h"

namespace simclr {

enum class JitterStep : uint8_t { kBrightness, kContrast, kSaturation, kHue };
inline constexpr int kJitterSteps = 4;

// GPUs size their blur's shared memory by this.
inline constexpr float kLargestBlurSigma = 2;

// Counter-clockwise, about the view's centre.
struct Rotation {
  float cosine = 1;
  float sine = 0;
};

struct ChannelJitter {
  float brightness = 1;
  float contrast = 1;
};

// The random augmentation parameters of one view. The host samples them; a back end applies them.
struct AugmentParams {
  int32_t image = 0;  // within the batch
  int32_t top = 0;
  int32_t left = 0;
  int32_t height = 0;
  int32_t width = 0;
  Rotation rotation;
  float brightness = 1;
  float contrast = 1;
  float saturation = 1;
  float hue = 0;         // in turns, from -0.5 to 0.5
  float blur_sigma = 0;  // 0: no blur; at most kLargestBlurSigma
  JitterStep order[kJitterSteps] = {JitterStep::kBrightness, JitterStep::kContrast,
                                    JitterStep::kSaturation, JitterStep::kHue};
  bool flip = false;
  bool vertical_flip = false;
  bool jitter = false;
  bool gray = false;
  bool solarize = false;  // values from 0.5 up become 1 - x, in every channel
  // Views that are not RGB have these in place of the four factors and `gray`.
  ChannelJitter channels[kMaxChannels];
  uint64_t key = 0;  // of the draws that the network makes for this view

  SIMCLR_HOST_DEVICE bool brightness_is_first() const {
    for (const JitterStep step : order) {
      if (step == JitterStep::kBrightness) return true;
      if (step == JitterStep::kContrast) break;
    }
    return false;
  }
};

}  // namespace simclr
