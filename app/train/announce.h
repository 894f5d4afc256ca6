#pragma once

#include "app/cli/console.h"
#include "app/train/train_config.h"
#include "io/dataset/dataset.h"

namespace simclr {

// A job's first lines on its network and its objective, and warnings of options that are unlikely
// to do what was meant.
void announce_model(Console& console, const OptionSet& options, const TrainConfig& config,
                    const Dataset& dataset);

}  // namespace simclr
