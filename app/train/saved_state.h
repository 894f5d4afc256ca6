// All that a run needs to go on, on the host, and its translation to and from a checkpoint.
#pragma once

#include <filesystem>
#include <optional>

#include "app/cli/console.h"
#include "app/train/optimizer.h"
#include "io/run/run_folder.h"

namespace simclr {

struct SavedState {
  TrainConfig config;
  int64_t step = 0;
  int64_t steps_per_epoch = 0;
  std::string data_fingerprint;
  std::string data_description;
  std::string data_record;  // see to_record(); empty from releases that made none
  std::string tuning;       // a TuningTable as text, or empty
  Weights weights;
  OptimizerState optimizer;
  Weights teacher;  // empty unless the objective has one

  auto fields() {
    return std::tie(config, step, steps_per_epoch, data_fingerprint, data_description, data_record,
                    tuning, weights, optimizer, teacher);
  }
};

// The configuration's tensors, all zeros.
SavedState blank_state(const TrainConfig& config);
// Their size on the host, which is nearly that of a checkpoint.
int64_t state_bytes(const TrainConfig& config);

// Throws, and writes nothing, if any number is not finite.
void save_state(const std::filesystem::path& path, const SavedState& state);

// Throws DamagedCheckpoint, or another InputError.
SavedState load_state(const std::filesystem::path& path);

// The newest checkpoint that is whole, or nothing if the folder has none at all. Each damaged one
// is reported, and added to `damaged`. Throws InputError if all are.
std::optional<SavedState> load_newest_state(const RunFolder& folder, Console& console,
                                            std::vector<std::filesystem::path>& damaged);

}  // namespace simclr
