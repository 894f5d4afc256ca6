// Tiles, grids and scratch sizes of the attention kernels. Plain arithmetic, without CUDA.
//
// In every kernel a block owns some rows of one head of one view, and walks over all rows of that
// head. The blocks of a head are neighbours in the grid, so that they share its rows in L2.
#pragma once

#include "kernels/cuda/plan.h"

namespace simclr::cuda {

// What the kernels know of a shape.
struct AttentionProblem {
  int tokens = 0;
  int head_size = 0;
  int width = 0;
  FastDivmod heads;
  FastDivmod blocks_per_head;
  float scale = 0;  // 1 / sqrt(head_size)
};

struct AttentionPlan {
  AttentionProblem problem;
  unsigned blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
};

// What the kernel for dq leaves in scratch memory for the one for dk and dv, about each query.
struct alignas(8) QueryTerms {
  float log_sum;  // in base 2 for the tensor cores
  float delta;    // out . out_gradient
};

// Rows that a warp owns on tensor cores. Each head's QueryTerms are padded to a multiple of this.
inline constexpr int kStripRows = 16;

SIMCLR_HOST_DEVICE constexpr int padded_tokens(int tokens) {
  return divide_up(tokens, kStripRows) * kStripRows;
}

size_t attention_scratch_bytes(const AttentionShape& shape);

// ---- On tensor cores ----

enum class AttentionPass : uint8_t { kForward, kQueryGradient, kKeyValueGradient };

// The compiled size that a head is padded to with zeros.
constexpr int padded_head_size(int head_size) {
  return head_size <= 32 ? 32 : (head_size <= 64 ? 64 : kLargestHeadSize);
}

struct AttentionTiling {
  int most_warps = 0;
  int blocks_by_registers = 0;  // with that many warps
  int strips = 0;               // of each warp: its rows of q; of q and out_gradient; or of k and v
  int strip_bytes = 0;
  int tile_rows = 0;
  int stages = 0;
  int stage_bytes = 0;  // a tile of each of two tensors, and for dk and dv its QueryTerms
};

// Four warps would use up the keys and values about as fast as an H100's L2 can deliver them, so a
// block has eight wherever 128 registers are enough for a thread.
constexpr AttentionTiling attention_tiling(AttentionPass pass, int padded_size, bool turing) {
  const bool is_key_value = pass == AttentionPass::kKeyValueGradient;
  const bool is_widest = padded_size == kLargestHeadSize;
  const bool has_many_sums = is_widest || (is_key_value && padded_size == 64);
  const int row_bytes = padded_size * static_cast<int>(sizeof(Half));
  const int terms_bytes = is_key_value ? static_cast<int>(sizeof(QueryTerms)) : 0;
  const int tile_rows = is_widest ? 32 : 64;
  AttentionTiling tiling;
  tiling.most_warps = has_many_sums ? 4 : 8;
  tiling.blocks_by_registers = turing ? 1 : (has_many_sums && !is_widest ? 3 : 2);
  tiling.strips = pass == AttentionPass::kForward ? 1 : 2;
  tiling.strip_bytes = kStripRows * row_bytes;
  tiling.tile_rows = tile_rows;
  tiling.stages = turing || is_key_value ? 2 : 3;
  tiling.stage_bytes = tile_rows * (2 * row_bytes + terms_bytes);
  return tiling;
}

AttentionPlan plan_attention(const Target& target, const AttentionShape& shape, AttentionPass pass);

// ---- In fp32 ----

inline constexpr int kPlainAttentionThreads = 128;
inline constexpr int kPlainAttentionResident = 3;  // blocks that the compiler leaves registers for
inline constexpr int kPlainAttentionLanes = 8;     // that share a row

AttentionPlan plan_plain_attention(const AttentionShape& shape);

}  // namespace simclr::cuda
