#include "app/train/batch_split.h"

#include <algorithm>
#include <numeric>

#include "app/loader/sampler.h"

namespace simclr {

BatchSplit::BatchSplit(const TrainConfig& config, const Placement& placement) {
  const int batch = config.batch_size;
  const int rank = shares.rank = placement.rank;
  const int ranks = placement.ranks;
  for (int other = 0; other < ranks; ++other)
    shares.bounds.push_back(rank_slice(batch, other, ranks).first);
  shares.bounds.push_back(batch);

  const bool whole = config.micro_batch == 0 || config.micro_batch >= batch;
  for (int64_t i = 0; i < shares.owned(); ++i)
    positions.push_back(whole ? shares.first() + i : rank + i * ranks);
  if (positions.empty()) positions.push_back(0);

  if (whole) {
    NormGroup group{config.sync_bn, 0, 0};
    for (const int other : placement.group) {
      const int64_t images = rank_slice(batch, other, ranks).count;
      group.views += images;
      group.ranks += images > 0 ? 1 : 0;
    }
    micro_batches.push_back({0, shares.owned(), group});
  } else {
    const auto own_before = [&](int position) {
      return static_cast<int>(rank_slice(position, rank, ranks).count);
    };
    for (int begin = 0; begin < batch; begin += config.micro_batch) {
      const int end = std::min(begin + config.micro_batch, batch);
      micro_batches.push_back({own_before(begin),
                               own_before(end) - own_before(begin),
                               {Scope::kWorld, end - begin, std::min(end - begin, ranks)}});
    }
  }
  for (const MicroBatch& micro_batch : micro_batches)
    largest_micro_batch = std::max(largest_micro_batch, micro_batch.images);
}

BatchSource training_batches(const TrainConfig& config, const ObjectiveSpec& objective,
                             const Subset& data, std::vector<int64_t> positions) {
  const Sampler sampler(data.size(), config.batch_size, config.seed);
  const auto count = static_cast<int>(positions.size());
  const auto images = [sampler, data, positions = std::move(positions)](int64_t step) {
    std::vector<int64_t> indices(positions.size());
    for (size_t i = 0; i < indices.size(); ++i) {
      sampler.indices(step, positions[i], {&indices[i], 1});
      indices[i] = data[indices[i]];
    }
    return indices;
  };
  const auto random = [sampler, seed = config.seed, purpose = objective.random_purpose](
                          int64_t step, int64_t image, int view) {
    return RandomStream(seed, purpose, sampler.epoch(step), image, view);
  };
  return {count, objective.views, images, random, objective.needs_labels};
}

ViewSample first_views(Backend& backend, const TrainConfig& config, const Dataset& dataset,
                       int images, int group) {
  std::vector<int64_t> positions(std::min(images, config.batch_size));
  std::iota(positions.begin(), positions.end(), 0);
  BatchSource source =
      training_batches(config, config.make_objective()->spec(), {dataset}, std::move(positions));
  source.with_labels = false;
  return sample_views(backend, dataset, source, config.format, group);
}

}  // namespace simclr
