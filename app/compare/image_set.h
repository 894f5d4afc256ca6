// The images that `compare` searches for neighbours: those of --data, or those that a run recorded.
#pragma once

#include "app/compare/recorded_run.h"
#include "app/loader/data_options.h"
#include "io/dataset/dataset.h"

namespace simclr {

struct ImageSet {
  // Collective. As `embed` would open it for an encoder that was trained on `training`. The reading
  // options that are given in `options` override the recorded ones. Throws AgreedInputError.
  Dataset open(const World& world, const OptionSet& options, TrainingData training) const;
  auto fields() { return std::tie(spec, origin, reading, generated_count, generated_size); }

  std::string spec;    // PATH[:PART]; empty for a trial run's generated images
  std::string origin;  // as in "the --val-data of run a"
  std::vector<std::tuple<std::string, std::string>> reading;  // recorded options
  int64_t generated_count = 0;
  int generated_size = 0;
};

// Each run's --data and then its --val-data, without repeats.
std::vector<ImageSet> recorded_image_sets(std::span<const RecordedRun> runs);

}  // namespace simclr
