// A 1x1 convolution y = x W' and its batch norm in training, without storing y or its gradient.
//
// The norm's sums follow from the mean and covariance of x, which is narrower than y. With g the
// gradient at the norm's output, dy = scale * g + slope * (y - mean) + offset as in NormBackward,
// so both of the convolution's gradients follow from g and x. The sums that ranks all-reduce are
// those of the plain operations, and everything else is local to a rank:
//
//   forward    FusedNormSums -> all-reduce -> NormFinalize -> FusedNormRelu
//   backward   ConvWeightGradient of g -> FusedGradientSums -> all-reduce -> FusedNormBackward
#pragma once

#include "kernels/ops/conv.h"

namespace simclr {

// The work on matrices grows with filters * channels^2, however few the pixels are.
inline constexpr int kMostFusedChannels = 256;
inline constexpr int kMostFusedFilters = 1024;

constexpr bool can_fuse_norm(const ConvShape& shape) {
  return shape.size == 1 && shape.input.c <= kMostFusedChannels &&
         shape.filters <= kMostFusedFilters;
}

// In place of a BnInput: what y would be computed from. Its shape satisfies can_fuse_norm().
struct FusedBnInput {
  ConvShape shape;
  Tensor x;
  Tensor weights;
  std::span<const float> statistics;

  // The pixels of x that the filter reads.
  Shape read_pixels() const {
    const Shape y = shape.output();
    return {y.n, y.h, y.w, shape.input.c};
  }
  // Of one product of x with a square matrix.
  double square_flops() const { return 2.0 * read_pixels().elements() * shape.input.c; }
  size_t size_bytes() const {
    return x ? x.reshaped(read_pixels()).size_bytes() + weights.size_bytes() : 0;
  }
};

// Over this rank's pixels alone.
struct FusedMoments {
  std::span<double> means;     // of each channel of x, and then of each channel of y
  std::span<float> comoments;  // [filter][channel]: sums of (y - its mean) * (x - its mean)

  size_t size_bytes() const { return means.size_bytes() + comoments.size_bytes(); }
};

struct FusedNormSums {
  FusedBnInput input;      // whose statistics are not read
  FusedMoments moments;    // out
  std::span<double> sums;  // out: as NormFinalize takes them

  static constexpr const char* kName = "fused norm sums";
  OpCost cost() const {
    const double matrix_flops = 2.0 * input.weights.shape.elements() * input.shape.input.c;
    // x' x and the covariance are each written and read.
    const double matrix_bytes = 4.0 * sizeof(float) * input.shape.input.c * input.shape.input.c;
    return {input.square_flops() + matrix_flops, bytes_of(input, moments, sums) + matrix_bytes};
  }
};
SIMCLR_DECLARE_KERNELS(FusedNormSums)
SIMCLR_DECLARE_SCRATCH(FusedNormSums)

// NormRelu, with at most one of `shortcut` and `residual`.
struct FusedNormRelu {
  FusedBnInput main;
  FusedBnInput shortcut;
  BnInput residual;
  Tensor out;
  std::span<uint8_t> mask;

  static constexpr const char* kName = "fused norm and ReLU";
  OpCost cost() const {
    return {main.shape.flops() + (shortcut.x ? shortcut.shape.flops() : 0),
            bytes_of(main, shortcut, residual.y, out, mask)};
  }
};
SIMCLR_DECLARE_KERNELS(FusedNormRelu)
SIMCLR_DECLARE_SCRATCH(FusedNormRelu)

// Completes the GradientSums that were taken without y.
struct FusedGradientSums {
  FusedBnInput input;               // whose x is not read
  std::span<const float> products;  // g' x
  std::span<double> sums;           // in: the sums of g; out: those of g * (y - mean)

  static constexpr const char* kName = "fused gradient sums";
  OpCost cost() const { return {0, bytes_of(input.weights, products, sums)}; }
};
SIMCLR_DECLARE_KERNELS(FusedGradientSums)

// NormBackward, ConvWeightGradient and ConvInputGradient in one. With dy as above,
//
//   dW = diag(scale) g' x + diag(slope) comoments + a product of two vectors
//   dx = relu_backward(g diag(scale) W + x W' diag(slope) W + a constant row)
//
// The two matrices of dx are rounded to the activation type, after scaling by a power of two.
struct FusedNormBackward {
  Tensor gradient;  // g
  FusedBnInput input;
  FusedMoments moments;
  std::span<const double> sums;  // this field and the next two are as in NormBackward
  double count = 0;
  double share = 1;
  std::span<float> weight_gradient;  // in: g' x; out: dW
  std::span<float> gamma_gradient;   // out
  std::span<float> beta_gradient;    // out
  ReluBackward relu_backward;
  Tensor dx;  // out: a tensor of its own, of input.read_pixels()

  static constexpr const char* kName = "fused norm backward";
  OpCost cost() const {
    const double matrix_flops = 2.0 * input.weights.shape.elements() * input.shape.input.c;
    // The two matrices of dx are written and read.
    const double matrix_bytes =
        2.0 * size_of(dx.type) * (input.shape.filters + dx.shape.c) * dx.shape.c;
    return {input.shape.flops() + input.square_flops() + matrix_flops,
            bytes_of(gradient, input, moments, sums, weight_gradient, weight_gradient,
                     relu_backward, dx) +
                matrix_bytes};
  }
};
SIMCLR_DECLARE_KERNELS(FusedNormBackward)
SIMCLR_DECLARE_SCRATCH(FusedNormBackward)

}  // namespace simclr
