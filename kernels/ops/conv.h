// Convolution: the three passes of training, and inference with batch norm folded in.
#pragma once

#include "kernels/ops/batch_norm.h"

namespace simclr {

// The pixels of even row and column.
constexpr Shape halved(Shape s) { return {s.n, (s.h + 1) / 2, (s.w + 1) / 2, s.c}; }

// A square filter of size 1, 3 or 7, stride 1 or 2, and zero padding of size / 2. A linear layer
// is size 1 on 1x1 maps. Size 7 occurs only on views, and views need no input gradient.
struct ConvShape {
  Shape input;
  int filters = 0;
  int size = 1;
  int stride = 1;

  constexpr int padding() const { return size / 2; }
  constexpr Shape output() const {
    return {input.n, (input.h - 1) / stride + 1, (input.w - 1) / stride + 1, filters};
  }
  constexpr Shape weights() const { return {filters, size, size, input.c}; }
  bool operator==(const ConvShape&) const = default;

  double flops() const { return 2.0 * output().pixels() * weights().elements(); }
  // A strided 1x1 filter reads only some of the pixels.
  double bytes_read(const Tensor& x) const {
    return size > 1 ? bytes_of(x) : bytes_of(x) * output().pixels() / input.pixels();
  }
};
SIMCLR_DECLARE_SCRATCH(ConvShape)

struct ConvForward {
  ConvShape shape;
  Tensor x;
  Tensor weights;
  Tensor y;  // out; the last linear layer, which has no sums, asks for kF32 at every precision
  // Out, or empty: as NormFinalize takes them. Of y before or after it is rounded for storage.
  std::span<double> sums;

  static constexpr const char* kName = "conv forward";
  OpCost cost() const { return {shape.flops(), shape.bytes_read(x) + bytes_of(weights, y)}; }
};
SIMCLR_DECLARE_KERNELS(ConvForward)

// For inference, with a norm folded into the weights and the bias:
// out = convolution of x + bias + residual, through a ReLU if asked.
struct FoldedConv {
  ConvShape shape;
  Tensor x;
  Tensor weights;
  std::span<const float> bias;
  Tensor residual;  // absent, or a tensor of its own
  bool relu = false;
  Tensor out;

  static constexpr const char* kName = "folded conv";
  OpCost cost() const {
    return {shape.flops(), shape.bytes_read(x) + bytes_of(weights, residual, out)};
  }
};
SIMCLR_DECLARE_KERNELS(FoldedConv)

struct ConvWeightGradient {
  ConvShape shape;
  Tensor x;
  Tensor dy;
  std::span<float> weight_gradient;  // out

  static constexpr const char* kName = "conv weight gradient";
  OpCost cost() const {
    return {shape.flops(), shape.bytes_read(x) + bytes_of(dy, weight_gradient)};
  }
};
SIMCLR_DECLARE_KERNELS(ConvWeightGradient)

// dx = relu_backward(transposed convolution of dy + skip)
struct ConvInputGradient {
  ConvShape shape;
  Tensor dy;
  Tensor weights;
  // Absent, or a tensor of its own: of dx's shape, or of halved(that), and then added to the pixels
  // of even row and column. That is how a strided shortcut's gradient arrives, without its zeros.
  Tensor skip;
  ReluBackward relu_backward;
  Tensor dx;  // out

  static constexpr const char* kName = "conv input gradient";
  OpCost cost() const { return {shape.flops(), bytes_of(dy, weights, skip, relu_backward, dx)}; }
};
SIMCLR_DECLARE_KERNELS(ConvInputGradient)

}  // namespace simclr
