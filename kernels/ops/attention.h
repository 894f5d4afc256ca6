// Multi-head self-attention among the tokens of each view. The scores exist only tile by tile.
#pragma once

#include "kernels/ops/common.h"

namespace simclr {

inline constexpr int kLargestHeadSize = 128;

struct AttentionShape {
  int views = 0;
  int tokens = 0;
  int heads = 0;
  int head_size = 0;  // a multiple of 8

  constexpr int width() const { return heads * head_size; }
  bool operator==(const AttentionShape&) const = default;

  // Of one product of tokens x tokens x head_size for every head.
  double flops() const { return 2.0 * views * tokens * tokens * width(); }
};
SIMCLR_DECLARE_SCRATCH(AttentionShape)

// out = softmax(q k^T / sqrt(head_size)) v, for each head.
struct Attention {
  AttentionShape shape;
  Tensor qkv;  // [views, tokens, 1, 3 * width]; a row is [q, k or v][head][head_size]
  Tensor out;  // out: [views, tokens, 1, width]
  // Out: [views, heads, tokens], the natural logarithm of each softmax's denominator.
  std::span<float> log_sums;

  static constexpr const char* kName = "attention";
  OpCost cost() const { return {2 * shape.flops(), bytes_of(qkv, out)}; }
};
SIMCLR_DECLARE_KERNELS(Attention)

struct AttentionBackward {
  AttentionShape shape;
  Tensor qkv;
  Tensor out;
  std::span<const float> log_sums;
  Tensor out_gradient;
  Tensor qkv_gradient;  // out

  static constexpr const char* kName = "attention backward";
  OpCost cost() const {
    return {5 * shape.flops(), bytes_of(qkv, out, out_gradient, qkv_gradient)};
  }
};
SIMCLR_DECLARE_KERNELS(AttentionBackward)

}  // namespace simclr
