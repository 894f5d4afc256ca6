#pragma once

#include "app/nn/trained_model.h"
#include "app/train/resume.h"
#include "app/train/run_records.h"

namespace simclr {

// The state that a job of `train` starts from: the folder's newest whole checkpoint, or else the
// weights of `initial`, or fresh ones. Its configuration is `config`, but for what a run fixes when
// it starts. For rank 0. Throws InputError if the folder holds another run.
Start find_start(RunRecords& records, Console& console, const TrainConfig& config,
                 const OptionSet& options, const Dataset& dataset,
                 const std::optional<TrainedModel>& initial);

}  // namespace simclr
