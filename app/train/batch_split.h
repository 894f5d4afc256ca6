// How a global batch is shared among the ranks, and cut into passes through the network.
#pragma once

#include <vector>

#include "app/loader/labelled_images.h"
#include "app/loader/view_sample.h"
#include "app/train/train_config.h"

namespace simclr {

// A rank's place in the job. The ranks that share its batch norm are `group`, itself included.
struct Placement {
  static Placement in(const World& world, Scope norm_scope) {
    return {world.rank(), world.size(), world.all_gather(world.rank(), norm_scope)};
  }

  int rank = 0;
  int ranks = 1;
  std::vector<int> group{0};
};

// This rank's images in one pass; possibly none.
struct MicroBatch {
  int first = 0;  // among the rank's own
  int images = 0;
  NormGroup group;  // counting one view per image
};

// A whole batch is one pass, and a rank takes a contiguous slice. Micro-batches are consecutive
// slices of the global batch, so there the images are dealt out in turn and every rank has a part
// in every pass. Either way the lower ranks take what does not divide.
struct BatchSplit {
  BatchSplit(const TrainConfig& config, const Placement& placement);

  // Of this rank's images in the global batch. A rank without any loads the first, to no effect.
  std::vector<int64_t> positions;
  BatchShares shares;
  std::vector<MicroBatch> micro_batches;
  int largest_micro_batch = 1;
};

// Augmented views of the images at these positions of each global batch, reshuffled each epoch.
// Throws InputError if there are fewer images than a batch.
BatchSource training_batches(const TrainConfig& config, const ObjectiveSpec& objective,
                             const Subset& data, std::vector<int64_t> positions);

// One view group of the first step, for at most so many images.
ViewSample first_views(Backend& backend, const TrainConfig& config, const Dataset& dataset,
                       int images, int group = 0);

}  // namespace simclr
