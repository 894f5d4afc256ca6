// A transformer's linear layers, with what follows each of them done in the product's epilogue.
//
// Tokens are tensors of [views, tokens, 1, channels], and a row is one token. The residual stream
// and its gradient are kF32 at every precision. A row's outputs do not depend on the other rows.
#pragma once

#include "kernels/ops/conv.h"

namespace simclr {

constexpr Shape as_rows(Shape tokens) {
  return {static_cast<int>(tokens.pixels()), 1, 1, tokens.c};
}

// The 1x1 convolution whose main loops a linear layer shares.
constexpr ConvShape linear_shape(Shape input, int outputs) { return {as_rows(input), outputs}; }

// What multiplies a branch before it joins the residual stream. Either may be empty, and is then 1.
struct BranchScales {
  std::span<const float> layer_scale;  // one per channel
  std::span<const float> drop_path;    // one per view
};

// With u = x weights^T + bias, it writes at least one of three outputs, and never both of the last
// two. No output is also an input.
struct Linear {
  Tensor x;
  Tensor weights;  // [outputs, 1, 1, inputs]
  std::span<const float> bias;
  Tensor y;     // out, or absent: u
  Tensor gelu;  // out, or absent: gelu(u), in its erf form
  Tensor residual;
  BranchScales scales;
  Tensor sum;  // out, or absent with `residual`: residual + scales * u

  ConvShape conv_shape() const { return linear_shape(x.shape, weights.shape.n); }

  static constexpr const char* kName = "linear";
  OpCost cost() const {
    return {conv_shape().flops(), bytes_of(x, weights, y, gelu, residual, sum)};
  }
};
SIMCLR_DECLARE_KERNELS(Linear)
SIMCLR_DECLARE_SCRATCH(Linear)

// dx = dy weights. For a layer that follows a GELU, that is multiplied by gelu'(gelu_input), and
// the layer's input is made again, so that the forward pass need not keep it.
struct LinearInputGradient {
  Tensor dy;
  Tensor weights;
  Tensor gelu_input;   // absent, or of dx's shape
  Tensor gelu_output;  // out, or absent with gelu_input: gelu(gelu_input)
  Tensor dx;           // out

  ConvShape conv_shape() const { return linear_shape(dx.shape, weights.shape.n); }

  static constexpr const char* kName = "linear input gradient";
  OpCost cost() const {
    return {conv_shape().flops(), bytes_of(dy, weights, gelu_input, gelu_output, dx)};
  }
};
SIMCLR_DECLARE_KERNELS(LinearInputGradient)
SIMCLR_DECLARE_SCRATCH(LinearInputGradient)

struct LinearWeightGradient {
  Tensor x;
  Tensor dy;
  std::span<float> weight_gradient;  // out: dy^T x
  std::span<float> bias_gradient;    // out: the column sums of dy

  ConvShape conv_shape() const { return linear_shape(x.shape, dy.shape.c); }

  static constexpr const char* kName = "linear weight gradient";
  OpCost cost() const { return {conv_shape().flops(), bytes_of(x, dy, weight_gradient)}; }
};
SIMCLR_DECLARE_KERNELS(LinearWeightGradient)
SIMCLR_DECLARE_SCRATCH(LinearWeightGradient)

// From the gradient of a Linear's `sum` to that of its u.
struct BranchBackward {
  Tensor sum_gradient;
  BranchScales scales;
  Tensor y;                               // the Linear's; absent without a layer scale
  Tensor dy;                              // out: scales * sum_gradient
  std::span<float> layer_scale_gradient;  // out: the column sums of drop_path * sum_gradient * y

  static constexpr const char* kName = "branch backward";
  OpCost cost() const { return {0, bytes_of(sum_gradient, y, dy)}; }
};
SIMCLR_DECLARE_KERNELS(BranchBackward)
SIMCLR_DECLARE_SCRATCH(BranchBackward)

}  // namespace simclr
