// bf16 in integer arithmetic, for processors that have no instruction for it.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/math/host_device.h"

namespace simclr {

// To nearest even. NaN stays NaN.
SIMCLR_HOST_DEVICE uint16_t to_bf16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0x7FFF;
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

SIMCLR_HOST_DEVICE float from_bf16(uint16_t upper) {
  const uint32_t bits = uint32_t{upper} << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace simclr
