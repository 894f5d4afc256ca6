// From views to a transformer's tokens, and from tokens to one row for each view.
#pragma once

#include "kernels/math/augment_params.h"
#include "kernels/ops/common.h"

namespace simclr {

// Cuts views into square patches, row by row. A patch's values are in PyTorch's order, [channel]
// [row][column], and zeros pad them to a multiple of 8.
struct Patchify {
  Tensor views;  // [views, S, S, view_channels(channels)]; patch_size divides S
  int channels = 0;
  int patch_size = 0;
  Tensor patches;  // out: [views, (S / patch_size)^2, 1, padded values]

  static constexpr const char* kName = "patchify";
  OpCost cost() const { return {0, bytes_of(views, patches)}; }
};
SIMCLR_DECLARE_KERNELS(Patchify)

// What the tokens of all views have in common, as rows of their width; or its gradient.
template <class Float>
struct TokenTables {
  std::span<Float> class_token;
  std::span<Float> registers;         // any number, also none
  std::span<Float> prefix_positions;  // of the class token and the registers, or empty
  std::span<Float> patch_positions;
};

// A view's tokens are the class token, the registers and its patches, each plus its position.
struct EmbedTokens {
  Tensor patches;  // [views, patches, 1, width]
  TokenTables<const float> tables;
  Tensor tokens;  // out, kF32

  static constexpr const char* kName = "embed tokens";
  OpCost cost() const { return {0, bytes_of(patches, tokens)}; }
};
SIMCLR_DECLARE_KERNELS(EmbedTokens)

struct EmbedTokensBackward {
  Tensor tokens_gradient;        // kF32
  Tensor patches_gradient;       // out
  TokenTables<float> gradients;  // out: sums over the views

  static constexpr const char* kName = "embed tokens";
  OpCost cost() const { return {0, bytes_of(tokens_gradient, patches_gradient)}; }
};
SIMCLR_DECLARE_KERNELS(EmbedTokensBackward)

// out[n, i, :] = the sum over j of weights[i, j] * in[n, j, :]. Two of these resize a grid of
// positions, and two with the transposed weights give its gradient.
struct ResizeAxis {
  Tensor in;  // kF32 [n, from, 1, c]
  std::span<const float> weights;
  Tensor out;  // out: kF32 [n, to, 1, c]

  static constexpr const char* kName = "resize positions";
  OpCost cost() const { return {0, bytes_of(in, out)}; }
};
SIMCLR_DECLARE_KERNELS(ResizeAxis)

struct TokenRange {
  int first = 0;
  int count = 1;
};

// The mean of some tokens. Both tensors are kF32, or both have the activation type.
struct PoolTokens {
  Tensor tokens;
  TokenRange range;
  Tensor pooled;  // out: [views, 1, 1, width]

  static constexpr const char* kName = "pool tokens";
  OpCost cost() const { return {0, bytes_of(pooled) * (range.count + 1)}; }
};
SIMCLR_DECLARE_KERNELS(PoolTokens)

struct PoolTokensBackward {
  Tensor pooled_gradient;
  TokenRange range;
  Tensor tokens_gradient;  // out; zero outside the range

  static constexpr const char* kName = "pool tokens";
  OpCost cost() const { return {0, bytes_of(pooled_gradient, tokens_gradient)}; }
};
SIMCLR_DECLARE_KERNELS(PoolTokensBackward)

// scales[branch, view] = drop_path_scale(the view's key, branch, rates[branch])
struct DropPathScales {
  std::span<const AugmentParams> params;  // one per view
  std::span<const float> rates;           // one per branch
  std::span<float> scales;                // out

  static constexpr const char* kName = "drop path";
  OpCost cost() const { return {0, bytes_of(scales)}; }
};
SIMCLR_DECLARE_KERNELS(DropPathScales)

}  // namespace simclr
