// How a global batch is shared among the ranks, and cut into passes through the network.
#pragma once

#include <vector>

#include "app/loader/batch_loader.h"
#include "app/nn/context.h"
#include "app/train/train_config.h"

namespace simclr {

// A rank's place in the job. The ranks that share its batch norm are `group`, itself included.
struct Placement {
  static Placement in(const World& world, Scope norm_scope);

  int rank = 0;
  int ranks = 1;
  std::vector<int> group{0};
};

// This rank's images in one pass; possibly none.
struct MicroBatch {
  int first = 0;  // among the rank's own
  int images = 0;
  NormGroup group;
};

// A whole batch is one pass, and a rank takes a contiguous slice. Micro-batches are consecutive
// slices of the global batch, so there the images are dealt out in turn and every rank has a part
// in every pass. Either way the lower ranks take what does not divide.
struct BatchSplit {
  // Throws InputError if a rank would get no image.
  BatchSplit(const TrainConfig& config, const Placement& placement);

  std::vector<int64_t> positions;   // of this rank's images in the global batch
  std::vector<int64_t> row_bounds;  // as ContrastiveLoss takes them
  std::vector<MicroBatch> micro_batches;
  int largest_micro_batch = 0;
  int rank = 0;
};

// Two random views of this rank's images, reshuffled each epoch.
BatchSource training_batches(const TrainConfig& config, int64_t dataset_size,
                             const BatchSplit& split);

}  // namespace simclr
