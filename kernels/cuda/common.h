// Types and integer helpers that kernels share with the host code which plans their launches.
#pragma once

#include <cstdint>

#include "kernels/math/host_device.h"

namespace simclr::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

// Channels that one thread loads or stores at once: 16 bytes of a 16-bit type.
inline constexpr int kGroup = 8;

// Storage only. Arithmetic is in float, or on the tensor cores.
struct Bf16 {
  uint16_t bits;
};
struct Half {
  uint16_t bits;
};

template <class Integer>
SIMCLR_HOST_DEVICE constexpr Integer divide_up(Integer value, int divisor) {
  return (value + divisor - 1) / divisor;
}

// Divides numbers in [0, 2^31) with a multiplication and a shift (Granlund and Montgomery).
class FastDivmod {
 public:
  FastDivmod() = default;
  explicit FastDivmod(int value) : value_(value) {
    while ((int64_t{1} << shift_) < value) ++shift_;
    const auto excess = (uint64_t{1} << shift_) - value;
    multiplier_ = static_cast<uint32_t>((excess << 32) / value + 1);
  }

  SIMCLR_HOST_DEVICE int value() const { return value_; }
  SIMCLR_HOST_DEVICE int quotient(int number) const {
    const auto bits = static_cast<uint32_t>(number);
    const auto high = static_cast<uint32_t>(uint64_t{bits} * multiplier_ >> 32);
    return static_cast<int>((high + bits) >> shift_);
  }

 private:
  int value_ = 1;
  uint32_t multiplier_ = 1;
  int shift_ = 0;
};

struct Pixel {
  int image;
  int row;
  int column;
};

// The pixels of a batch of maps, numbered in NHW order.
class PixelGrid {
 public:
  PixelGrid() = default;
  PixelGrid(int height, int width) : area_(height * width), width_(width), height_(height) {}

  SIMCLR_HOST_DEVICE int height() const { return height_; }
  SIMCLR_HOST_DEVICE int width() const { return width_.value(); }
  SIMCLR_HOST_DEVICE int area() const { return area_.value(); }

  SIMCLR_HOST_DEVICE bool contains(int row, int column) const {
    return static_cast<unsigned>(row) < static_cast<unsigned>(height()) &&
           static_cast<unsigned>(column) < static_cast<unsigned>(width());
  }
  SIMCLR_HOST_DEVICE int index(int image, int row, int column) const {
    return image * area() + row * width() + column;
  }
  SIMCLR_HOST_DEVICE Pixel pixel(int index) const {
    const int image = area_.quotient(index);
    const int position = index - image * area();
    const int row = width_.quotient(position);
    return {image, row, position - row * width()};
  }

 private:
  FastDivmod area_;
  FastDivmod width_;
  int height_ = 1;
};

}  // namespace simclr::cuda
