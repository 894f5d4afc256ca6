// The arguments and the meaning of every operation of a training step.
//
// An operation is one pass over a large tensor, and ends where a sum over all ranks is needed.
// Activations, their gradients and working weights have the back end's activation type unless a
// field says otherwise. Every span and pointer is the back end's memory. Outputs are overwritten,
// never added to, and each reduction has a fixed order.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/math/augment_params.h"
#include "kernels/math/update_rules.h"
#include "kernels/tensor.h"

namespace simclr {

// ---- Views ----

// Crop, resize, flip, jitter, grey, blur, then (value - mean) / deviation; all in floating point.
struct Augment {
  Tensor images;  // [images, H, W, 3]; kU8 or kU16, whose full range is 0..1
  std::span<const AugmentParams> params;  // one a view
  int blur_size = 1;                      // odd, and blur_size / 2 < S
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> stddev{1, 1, 1};
  Tensor views;  // out: [views, S, S, kViewChannels]
};

// ---- Batch norm ----

// A norm's `statistics` are four rows of C floats, in this order. The norm of y is
// y * scale + shift.
enum StatisticsRow : int { kMean, kInvStd, kScale, kShift, kStatisticsRows };

// A convolution's raw output, and the statistics that normalise it.
struct BnInput {
  Tensor y;
  std::span<const float> statistics;
};

struct NormFinalize {
  std::span<const double> sums;  // C sums of y, then C sums of y^2
  double count = 0;              // of the pixels behind `sums`; at least 2
  std::span<const float> gamma;
  std::span<const float> beta;
  std::span<float> running_mean;      // in and out
  std::span<float> running_variance;  // in and out; unbiased
  std::span<float> statistics;        // out
};

// out = relu(norm(main) + residual), where the residual is absent, a plain tensor (no statistics)
// or normalised too. Bit (i % 8) of mask[i / 8] says whether element i was positive before the
// ReLU. Every ReLU here passes NaN on, so that a fault reaches the loss.
struct NormRelu {
  BnInput main;
  BnInput residual;
  Tensor out;
  std::span<uint8_t> mask;
};

// What a norm's backward pass needs of the gradient g at its output: C sums of g, then C sums of
// g * (y - mean).
struct GradientSums {
  BnInput input;
  std::span<double> sums;  // out
};

// The way back through NormRelu, done by whichever operation produces the gradient of its `out`:
// zero the gradient where the mask is clear, store that, and take the sums for each norm. The gate
// is absent (all empty), or has a mask and `main`, or has all three.
struct ReluBackward {
  std::span<const uint8_t> mask;
  GradientSums main;
  GradientSums residual;
};

// dy = scale * (g - sum_g / count - (y - mean) * invstd^2 * sum_gy / count)
struct NormBackward {
  Tensor gradient;  // g
  BnInput input;
  std::span<const double> sums;  // as in GradientSums, over all ranks that share the norm
  double count = 0;
  // 1 / (ranks that share the norm). Each of them holds the whole sums, and parameter gradients
  // are summed over ranks later.
  double share = 1;
  Tensor dy;                        // out; may be `gradient` or `input.y` itself
  std::span<float> gamma_gradient;  // out: share * sum_gy * invstd
  std::span<float> beta_gradient;   // out: share * sum_g
};

// ---- Convolution ----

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
};

struct ConvForward {
  ConvShape shape;
  Tensor x;
  Tensor weights;
  Tensor y;  // out; the last linear layer, which has no sums, asks for kF32 at every precision
  // Out, or empty: as NormFinalize takes them. Of y before or after it is rounded for storage.
  std::span<double> sums;
};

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
};

struct ConvWeightGradient {
  ConvShape shape;
  Tensor x;
  Tensor dy;
  std::span<float> weight_gradient;  // out
};

// dx = gate(transposed convolution of dy + skip)
struct ConvInputGradient {
  ConvShape shape;
  Tensor dy;
  Tensor weights;
  // Absent, or a tensor of its own: of dx's shape, or of halved(that), and then added to the pixels
  // of even row and column. That is how a strided shortcut's gradient arrives, without its zeros.
  Tensor skip;
  ReluBackward relu_backward;
  Tensor dx;  // out
};

// ---- Pooling ----

inline constexpr uint8_t kNoTap = 9;

constexpr Shape max_pooled(Shape s) { return halved(s); }

// out = the maximum of relu(norm(input)) over 3x3 windows, at stride 2 with padding 1.
struct MaxPool {
  BnInput input;
  Tensor out;
  // Out, one an element: 3 * row + column of the window's first maximum, or kNoTap where nothing
  // in the window is positive.
  std::span<uint8_t> taps;
};

struct MaxPoolBackward {
  Tensor out_gradient;
  std::span<const uint8_t> taps;
  GradientSums norm;
  Tensor gradient;  // out: at the norm's output
};

struct AveragePool {
  Tensor x;
  Tensor out;  // [N, 1, 1, C]
};

struct AveragePoolBackward {
  Tensor out_gradient;
  ReluBackward relu_backward;  // never absent
  Tensor dx;                   // out
};

// ---- Loss ----

// u = projection + bias, through a ReLU if asked; z = u / max(|u|, kSmallestNorm).
struct L2Normalize {
  Tensor projection;  // kF32 [rows, 1, 1, D]
  std::span<const float> bias;
  bool relu = false;
  std::span<float> z;              // out
  std::span<float> inverse_norms;  // out, one a row
};

inline constexpr float kSmallestNorm = 1e-12F;

// du = (dz - z (z . dz)) * inverse_norm, and zero where `relu` and z is not positive.
struct L2NormalizeBackward {
  std::span<const float> z;
  std::span<const float> inverse_norms;
  std::span<const float> dz;
  bool relu = false;
  Tensor projection_gradient;      // out: du
  std::span<float> bias_gradient;  // out: the column sums of du
};

// NT-Xent over `rows` unit vectors from all ranks, of which this rank owns a range. Rows 2i and
// 2i + 1 are the two views of image i, and s_ij = z_i . z_j / temperature.
struct LossShape {
  int rows = 0;
  int width = 0;
  int first_owned = 0;  // even
  int owned = 0;        // even
};

enum LossTotal : int { kLossSum, kCorrectCount, kLossTotals };

struct LossForward {
  LossShape shape;
  float temperature = 1;
  std::span<const float> z;    // [rows, width]
  std::span<float> logsumexp;  // [rows]; out for owned i: log of the sum over j != i of exp(s_ij)
  // Out, over owned rows: the sum of lse_i - s_i,partner, and the count of rows whose partner
  // scores strictly higher than every negative.
  std::span<double> totals;
};

// The gradient of loss_scale * (the mean loss of all rows) with respect to the owned rows.
struct LossBackward {
  LossShape shape;
  float temperature = 1;
  std::span<const float> z;
  std::span<const float> logsumexp;    // of all rows
  const UpdateState* state = nullptr;  // for its loss_scale
  std::span<float> dz;                 // out: [owned, width]
};

// ---- Update ----

// working[i] = values[i], rounded to nearest even.
struct Convert {
  std::span<const float> values;
  Tensor low_precision;
};

// sums[i] += values[i]; the count is a multiple of 8.
struct Accumulate {
  std::span<const float> values;
  std::span<float> sums;
};

// One optimizer step over flat buffers; kernels/math/update_rules.h has the formulas. A first pass
// takes each chunk's norms, then `advance` moves the state on, and unless it found a non-finite
// gradient a second pass changes the weights. Gradients are left as they are.
struct Update {
  UpdateRule rule;
  std::span<const UpdateChunk> chunks;
  std::span<ChunkNorms> norms;  // scratch, one a chunk
  const float* learning_rate = nullptr;
  UpdateState* state = nullptr;
  std::span<const float> gradients;  // times state->loss_scale
  std::span<float> weights;
  std::span<float> first_moments;
  std::span<float> second_moments;  // empty unless has_second_moment(rule.optimizer)
  Tensor low_precision;             // out: the new weights, rounded; absent at kF32
};

}  // namespace simclr
