#include "app/train/batch_split.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/dataset/sampler.h"

namespace simclr {

Placement Placement::in(const World& world, Scope norm_scope) {
  Placement placement{world.rank(), world.size(), {}};
  for (const std::string& rank : world.gather(std::to_string(world.rank()), norm_scope))
    placement.group.push_back(std::stoi(rank));
  return placement;
}

BatchSplit::BatchSplit(const Recipe& recipe, const Placement& placement) : rank(placement.rank) {
  const int batch = recipe.batch_size;
  const int ranks = placement.ranks;
  if (batch < ranks) {
    throw InputError(
        fmt::format("--batch-size {} is over all ranks, and leaves some of the {} without an "
                    "image; raise it or use fewer ranks",
                    batch, ranks));
  }
  for (int other = 0; other < ranks; ++other)
    row_bounds.push_back(2 * rank_slice(batch, other, ranks).first);
  row_bounds.push_back(2 * batch);

  const BatchSlice own = rank_slice(batch, rank, ranks);
  const bool whole = recipe.micro_batch == 0 || recipe.micro_batch >= batch;
  for (int64_t i = 0; i < own.count; ++i)
    positions.push_back(whole ? own.first + i : rank + i * ranks);

  if (whole) {
    NormGroup group{recipe.sync_bn, 0, static_cast<int>(placement.group.size())};
    for (const int other : placement.group)
      group.views += row_bounds[other + 1] - row_bounds[other];
    pieces.push_back({0, static_cast<int>(own.count), group});
  } else {
    const auto own_before = [&](int position) {
      return static_cast<int>(rank_slice(position, rank, ranks).count);
    };
    for (int begin = 0; begin < batch; begin += recipe.micro_batch) {
      const int end = std::min(begin + recipe.micro_batch, batch);
      pieces.push_back({own_before(begin),
                        own_before(end) - own_before(begin),
                        {Scope::kWorld, 2 * (end - begin), std::min(end - begin, ranks)}});
    }
  }
  for (const BatchPiece& piece : pieces) largest_piece = std::max(largest_piece, piece.images);
}

BatchSource training_batches(const Recipe& recipe, int64_t dataset_size, const BatchSplit& split) {
  const Sampler sampler(dataset_size, recipe.batch_size, recipe.seed);
  const auto images = [sampler, positions = split.positions](int64_t step) {
    std::vector<int64_t> indices(positions.size());
    for (size_t i = 0; i < indices.size(); ++i)
      sampler.indices(step, positions[i], {&indices[i], 1});
    return indices;
  };
  const auto draw = [sampler, seed = recipe.seed, views = recipe.views](
                        int64_t step, int64_t image, int view, int height, int width) {
    return random_view(views, RandomStream(seed, Purpose::kViews, sampler.epoch(step), image, view),
                       height, width);
  };
  return {static_cast<int>(split.positions.size()), 2, recipe.format, images, draw};
}

}  // namespace simclr
