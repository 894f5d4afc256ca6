// Max pooling and global average pooling.
#pragma once

#include "kernels/ops/conv.h"

namespace simclr {

inline constexpr uint8_t kNoTap = 9;

constexpr Shape max_pooled(Shape s) { return halved(s); }

// out = the maximum of relu(norm(input)) over 3x3 windows, at stride 2 with padding 1.
//
// That is a NormRelu of the `winners`, and only they get a gradient. A ReluBackward of `mask` and
// `winners` therefore takes the norm's gradient sums from the pooled tensors.
struct MaxPool {
  BnInput input;
  Tensor out;
  // The remaining outputs are absent in inference. A tap, one an element, is 3 * row + column of
  // the window's first maximum, or kNoTap where nothing in the window is positive.
  std::span<uint8_t> taps;
  Tensor winners;           // input.y at the tap, or 0
  std::span<uint8_t> mask;  // as in NormRelu

  static constexpr const char* kName = "pool";
  OpCost cost() const { return {0, bytes_of(input.y, out, taps, winners, mask)}; }
};
SIMCLR_DECLARE_KERNELS(MaxPool)

// From the gradient at a MaxPool's output, through the norm, to the weight gradient of the
// convolution of the views before it. With 16-bit activations and up to four channels, a GPU stores
// neither the unpooled gradient nor dy.
struct StemBackward {
  ConvShape shape;
  Tensor x;
  // Its `gradient` has the pooled shape. Its `dy` is left undefined, and may be `input.y` itself.
  NormBackward norm;
  std::span<const uint8_t> taps;
  std::span<float> weight_gradient;  // out

  ConvWeightGradient from_stored_dy() const { return {shape, x, norm.dy, weight_gradient}; }

  static constexpr const char* kName = "stem backward";
  OpCost cost() const {
    const double stored =
        x.type == DType::kF32 || shape.input.c != kViewChannels ? 2 * bytes_of(norm.dy) : 0;
    return {shape.flops(),
            bytes_of(x, norm.gradient, norm.input.y, taps, weight_gradient) + stored};
  }
};
SIMCLR_DECLARE_KERNELS(StemBackward)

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
