// IEEE 754 binary16 on the host, bit for bit as CUDA converts it. _Float16 is no substitute: GCC 12
// lacks it on aarch64 and Clang 14 on x86-64, and without F16C each conversion is a library call.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace simclr {

// To nearest even. NaN stays NaN.
inline uint16_t to_fp16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520.0F) return static_cast<uint16_t>(sign | 0x7C00);
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(sign | std::lrint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127 - 15) << 23);
  return static_cast<uint16_t>(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}

inline float from_fp16(uint16_t bits) {
  const uint32_t shifted = (bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(shifted | 0x7F800000);
  // In a float's fields the exponent is 112 too low, which also holds for subnormals.
  return std::bit_cast<float>(shifted) * 0x1p112F;
}

}  // namespace simclr
