// A fused product is a sum of terms, each with a scale and a shift for each channel. The terms take
// turns at one set of accumulators, which are multiplied by the ratio of their scales in between.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace simclr::cuda {

// The last term's scale divides the first's, so a smaller one, such as zero, counts as this.
inline constexpr float kSmallestScale = 0x1p-60F;

// Of one or two terms. The first may lack its shifts.
struct TermAffines {
  const float* scales[2] = {};
  const float* shifts[2] = {};

  // What the accumulators of a channel are multiplied by after a term, and what is added to them.
  SIMCLR_DEVICE float2 after(int term, int channel) const {
    const float shift = shifts[0] != nullptr ? shifts[0][channel] : 0.0F;
    if (scales[1] == nullptr) return {scales[0][channel], shift};
    const float last = scales[1][channel];
    const float divisor = fabsf(last) < kSmallestScale ? kSmallestScale : last;
    if (term == 0) return {scales[0][channel] / divisor, 0.0F};
    return {divisor, shift + shifts[1][channel]};
  }
};

}  // namespace simclr::cuda
