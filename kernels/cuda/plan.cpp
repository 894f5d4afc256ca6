#include "kernels/cuda/plan.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace simclr::cuda {

size_t channel_parts_bytes(int kinds, int channels, int parts) {
  return sizeof(float) * kinds * channels * parts;
}

size_t split_bytes(int splits, int64_t count) {
  return splits == 1 ? 0 : sizeof(float) * splits * count;
}

int resident_blocks(const Target& target, const BlockNeeds& block) {
  const MultiprocessorLimits& limits = target.limits;
  const int shared_bytes = std::max(1, block.shared_bytes + limits.reserved_shared_bytes);
  // A block that does not fit at all is for its launch to refuse.
  return std::max(
      1, std::min({block.blocks_by_registers, limits.blocks, limits.threads / block.threads,
                   limits.shared_bytes / shared_bytes}));
}

int choose_splits(int tiles, int steps, int overhead, int resident) {
  constexpr int kMostWaves = 4;
  const auto cost = [&](int splits) {
    return divide_up(int64_t{tiles} * splits, resident) * (divide_up(steps, splits) + overhead);
  };
  int best = 1;
  for (int waves = 1; waves <= kMostWaves; ++waves) {
    const int splits = std::clamp(waves * resident / tiles, 1, divide_up(steps, overhead));
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

Sweep plan_sweep(const Target& target, Shape shape, int batch) {
  // Kernels number pixels in an int and step past the last one; only element offsets are 64-bit.
  if (shape.pixels() > std::numeric_limits<int>::max() / 2) {
    throw std::runtime_error("a tensor on one GPU has over 2^30 pixels; lower --batch-size");
  }
  // Whole waves whether 2, 3, 4 or 6 blocks fit a multiprocessor.
  constexpr int kBlocksPerMultiprocessor = 12;
  // At most 512 bytes of a pixel a block: more would only lengthen the parts of the sums.
  constexpr int kMostColumns = 32;
  static_assert(kMostColumns * kGroup <= kSweepThreads, "norm.cu takes a thread for each channel");
  const int groups = shape.c / kGroup;
  Sweep sweep{.pixels = static_cast<int>(shape.pixels()), .channels = shape.c};
  sweep.blocks_across = divide_up(groups, kMostColumns);
  sweep.columns = divide_up(groups, sweep.blocks_across);
  sweep.members = kSweepThreads / sweep.columns;
  const int most_down = target.multiprocessors * kBlocksPerMultiprocessor / sweep.blocks_across;
  sweep.blocks_down =
      std::max(1, std::min(divide_up(sweep.pixels, sweep.members * batch), most_down));
  return sweep;
}

size_t sweep_scratch_bytes(const Target& target, Shape shape) {
  return channel_parts_bytes(3, shape.c, plan_sweep(target, shape).blocks_down);
}

LossPlan plan_loss(const Target& target, const LossShape& shape) {
  constexpr int kOverheadTiles = 1;
  const auto resident = [&](const BlockNeeds& block) {
    return target.multiprocessors * resident_blocks(target, block);
  };
  LossPlan plan;
  plan.row_tiles = divide_up(shape.owned, kLossTile);
  plan.column_tiles = divide_up(shape.rows, kLossTile);
  plan.slices = divide_up(shape.width, kLossSlice);
  plan.forward_splits =
      choose_splits(plan.row_tiles, plan.column_tiles, kOverheadTiles, resident(kLossForwardBlock));
  plan.backward_splits = choose_splits(plan.row_tiles * plan.slices, plan.column_tiles,
                                       kOverheadTiles, resident(kLossBackwardBlock));
  plan.halves_bytes = 2 * sizeof(Half) * shape.rows * shape.width;
  plan.scratch_bytes =
      plan.halves_bytes +
      std::max(kLossSummaryBytes * plan.forward_splits * shape.owned,
               split_bytes(plan.backward_splits, int64_t{shape.owned} * shape.width));
  return plan;
}

}  // namespace simclr::cuda
