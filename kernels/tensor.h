// Non-owning views of a back end's memory. On a GPU the host must not dereference them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/math/host_device.h"

namespace simclr {

enum class DType : uint8_t { kF32, kBF16, kF16, kU8, kU16 };

constexpr size_t size_of(DType type) {
  if (type == DType::kF32) return 4;
  return type == DType::kU8 ? 1 : 2;
}

struct Shape {
  int n = 0;
  int h = 1;
  int w = 1;
  int c = 0;

  constexpr int64_t pixels() const { return int64_t{n} * h * w; }
  constexpr int64_t elements() const { return pixels() * c; }
  bool operator==(const Shape&) const = default;
};

// Dense NHWC, aligned to 16 bytes. A default-constructed tensor stands for "absent".
struct Tensor {
  void* data = nullptr;
  DType type = DType::kF32;
  Shape shape;

  explicit operator bool() const { return data != nullptr; }
  size_t size_bytes() const {
    return data == nullptr ? 0 : static_cast<size_t>(shape.elements()) * size_of(type);
  }
  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(data), size_bytes()}; }
  Tensor reshaped(Shape other) const { return {data, type, other}; }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// Channel counts are multiples of this. Only the views are narrower.
inline constexpr int kChannelMultiple = 8;

// Views of up to four channels are padded with zeros to this, so that a pixel is one aligned word.
inline constexpr int kViewChannels = 4;

// With its padding, which is all zeros.
SIMCLR_HOST_DEVICE int view_channels(int channels) {
  if (channels <= kViewChannels) return kViewChannels;
  return (channels + kChannelMultiple - 1) / kChannelMultiple * kChannelMultiple;
}

}  // namespace simclr
