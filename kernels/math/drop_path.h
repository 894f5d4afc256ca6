#pragma once

#include <cstdint>

#include "kernels/math/host_device.h"

namespace simclr {

// 0 with probability `rate`, and otherwise 1 / (1 - rate). The draw is output number `branch` of
// SplitMix64 from the view's key, so it is the same on any rank and in any pass.
SIMCLR_HOST_DEVICE float drop_path_scale(uint64_t key, int branch, float rate) {
  uint64_t bits = key + 0x9E3779B97F4A7C15ULL * static_cast<uint64_t>(branch + 1);
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  bits ^= bits >> 31;
  return static_cast<float>(bits >> 40) * 0x1p-24F < rate ? 0.0F : 1.0F / (1.0F - rate);
}

}  // namespace simclr
