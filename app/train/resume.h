#pragma once

#include "app/nn/initial_model.h"
#include "app/train/run_records.h"
#include "app/train/train_options.h"

namespace simclr {

// The state that a job starts from: the folder's newest whole checkpoint, or else the weights of
// `initial`, or fresh ones. Its recipe is the options', but for what a run fixes when it starts.
// For rank 0. Throws InputError if the folder holds a run of another recipe or on other data.
struct Start {
  SavedState state;
  bool resumed = false;
};
Start find_start(RunRecords& records, Console& console, const TrainOptions& values,
                 const OptionSet& options, const Dataset& dataset,
                 const std::optional<TrainedModel>& initial);

}  // namespace simclr
