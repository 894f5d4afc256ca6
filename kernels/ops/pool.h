// Max pooling and global average pooling.
#pragma once

#include "kernels/ops/conv.h"

namespace simclr {

inline constexpr uint8_t kNoTap = 9;

constexpr Shape max_pooled(Shape s) { return halved(s); }

// out = the maximum of relu(norm(input)) over 3x3 windows, at stride 2 with padding 1.
struct MaxPool {
  BnInput input;
  Tensor out;
  // Out, one an element: 3 * row + column of the window's first maximum, or kNoTap where nothing
  // in the window is positive.
  std::span<uint8_t> taps;

  static constexpr const char* kName = "pool";
  OpCost cost() const { return {0, bytes_of(input.y, out, taps)}; }
};
SIMCLR_DECLARE_KERNELS(MaxPool)

struct MaxPoolBackward {
  Tensor out_gradient;
  std::span<const uint8_t> taps;
  GradientSums norm;
  Tensor gradient;  // out: at the norm's output

  static constexpr const char* kName = "pool backward";
  OpCost cost() const { return {0, bytes_of(out_gradient, taps, norm.input.y, gradient)}; }
};
SIMCLR_DECLARE_KERNELS(MaxPoolBackward)

struct AveragePool {
  Tensor x;
  Tensor out;  // [N, 1, 1, C]

  static constexpr const char* kName = "pool";
  OpCost cost() const { return {0, bytes_of(x, out)}; }
};
SIMCLR_DECLARE_KERNELS(AveragePool)

struct AveragePoolBackward {
  Tensor out_gradient;
  ReluBackward relu_backward;  // never absent
  Tensor dx;                   // out

  static constexpr const char* kName = "pool backward";
  OpCost cost() const { return {0, bytes_of(out_gradient, relu_backward, dx)}; }
};
SIMCLR_DECLARE_KERNELS(AveragePoolBackward)

}  // namespace simclr
