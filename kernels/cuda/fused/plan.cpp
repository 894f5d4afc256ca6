#include "kernels/cuda/fused/plan.h"

namespace simclr::cuda {

GramPlan plan_gram(const Target& target, const ConvShape& shape) {
  // Writing a tile of floats and reading it back moves as many bytes as this many steps.
  constexpr int kOverheadSteps = 4;
  const bool is_plain = target.type == DType::kF32;
  const int channels = shape.input.c;
  const int values = (channels + 1) * channels;
  const int side = divide_up(channels, kGramTile);
  GramPlan plan{.rows = PixelRows(shape),
                .pixels = static_cast<int>(shape.output().pixels()),
                .blocks = is_plain ? divide_up(values, kSweepThreads) : side * (side + 1) / 2};
  const int resident =
      resident_blocks(target, is_plain ? kPlainGradientBlock : gram_block(target.turing()));
  plan.splits = choose_splits(plan.blocks, divide_up(plan.pixels, kGramTile), kOverheadSteps,
                              target.multiprocessors * resident);
  plan.splits_bytes = (is_plain ? sizeof(double) : sizeof(float)) * plan.splits * values;
  plan.scratch_bytes = plan.splits_bytes + sizeof(float) * channels * channels;
  return plan;
}

ProductPlan plan_product(const Target& target, Shape out, int size_k) {
  ProductPlan plan{.pixels = static_cast<int>(out.pixels()),
                   .channels = out.c,
                   .sweep = plan_sweep(target, out)};
  if (target.type == DType::kF32) {
    plan.parts = plan.sweep.blocks_down;
    return plan;
  }
  // Up to this K the operands and the epilogue take longer to move than to multiply.
  constexpr int kShortK = 128;
  if (size_k > kShortK && divide_up(out.c, tile_size(plan.tile).columns) % 2 == 0)
    plan.tile = TileKind::k128x128;
  plan.column_tiles = divide_up(out.c, tile_size(plan.tile).columns);
  plan.parts = divide_up(plan.pixels, tile_size(plan.tile).rows);
  return plan;
}

}  // namespace simclr::cuda
