#include "app/train/batch_split.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/loader/sampler.h"

namespace simclr {

Placement Placement::in(const World& world, Scope norm_scope) {
  Placement placement{world.rank(), world.size(), {}};
  for (const std::string& rank : world.all_gather(std::to_string(world.rank()), norm_scope))
    placement.group.push_back(std::stoi(rank));
  return placement;
}

BatchSplit::BatchSplit(const TrainConfig& config, const Placement& placement)
    : rank(placement.rank) {
  const int batch = config.batch_size;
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
  const bool whole = config.micro_batch == 0 || config.micro_batch >= batch;
  for (int64_t i = 0; i < own.count; ++i)
    positions.push_back(whole ? own.first + i : rank + i * ranks);

  if (whole) {
    NormGroup group{config.sync_bn, 0, static_cast<int>(placement.group.size())};
    for (const int other : placement.group)
      group.views += row_bounds[other + 1] - row_bounds[other];
    micro_batches.push_back({0, static_cast<int>(own.count), group});
  } else {
    const auto own_before = [&](int position) {
      return static_cast<int>(rank_slice(position, rank, ranks).count);
    };
    for (int begin = 0; begin < batch; begin += config.micro_batch) {
      const int end = std::min(begin + config.micro_batch, batch);
      micro_batches.push_back({own_before(begin),
                               own_before(end) - own_before(begin),
                               {Scope::kWorld, 2 * (end - begin), std::min(end - begin, ranks)}});
    }
  }
  for (const MicroBatch& micro_batch : micro_batches)
    largest_micro_batch = std::max(largest_micro_batch, micro_batch.images);
}

BatchSource training_batches(const TrainConfig& config, int64_t dataset_size,
                             const BatchSplit& split) {
  const Sampler sampler(dataset_size, config.batch_size, config.seed);
  const auto images = [sampler, positions = split.positions](int64_t step) {
    std::vector<int64_t> indices(positions.size());
    for (size_t i = 0; i < indices.size(); ++i)
      sampler.indices(step, positions[i], {&indices[i], 1});
    return indices;
  };
  const auto sample_params = [sampler, seed = config.seed, views = config.views](
                                 int64_t step, int64_t image, int view, int height, int width) {
    return sample_augment_params(
        views, RandomStream(seed, Purpose::kViews, sampler.epoch(step), image, view), height,
        width);
  };
  return {static_cast<int>(split.positions.size()), 2, config.format, images, sample_params};
}

}  // namespace simclr
