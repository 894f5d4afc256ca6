#include "kernels/cuda/attention/plan.h"

#include <algorithm>
#include <cmath>

namespace simclr::cuda {
namespace {

AttentionPlan plan_grid(const AttentionShape& shape, int block_rows, int threads,
                        int shared_bytes) {
  const int blocks_per_head = divide_up(shape.tokens, block_rows);
  return {{shape.tokens, shape.head_size, shape.width(), FastDivmod(shape.heads),
           FastDivmod(blocks_per_head), static_cast<float>(1 / std::sqrt(shape.head_size))},
          static_cast<unsigned>(shape.views) * shape.heads * blocks_per_head,
          threads,
          shared_bytes};
}

}  // namespace

size_t attention_scratch_bytes(const AttentionShape& shape) {
  return sizeof(QueryTerms) * shape.views * shape.heads * padded_tokens(shape.tokens);
}

AttentionPlan plan_attention(const Target& target, const AttentionShape& shape,
                             AttentionPass pass) {
  const AttentionTiling tiling =
      attention_tiling(pass, padded_head_size(shape.head_size), target.turing());
  const int stages = std::min(tiling.stages, divide_up(shape.tokens, tiling.tile_rows));
  const int pipeline_bytes = stages * tiling.stage_bytes;
  const int warp_bytes = tiling.strips * tiling.strip_bytes;
  const int free_bytes =
      target.limits.shared_bytes - target.limits.reserved_shared_bytes - pipeline_bytes;
  const int most_warps = std::clamp(free_bytes / warp_bytes, 1, tiling.most_warps);
  // The fewest blocks, each no larger than it must be: 197 tokens are two blocks of seven warps.
  const int strips = divide_up(shape.tokens, kStripRows);
  const int warps = divide_up(strips, divide_up(strips, most_warps));
  return plan_grid(shape, warps * kStripRows, warps * kWarpSize,
                   warps * warp_bytes + pipeline_bytes);
}

AttentionPlan plan_plain_attention(const AttentionShape& shape) {
  return plan_grid(shape, kPlainAttentionThreads / kPlainAttentionLanes, kPlainAttentionThreads, 0);
}

}  // namespace simclr::cuda
