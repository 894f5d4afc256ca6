// --init: a run that starts from trained weights.
#pragma once

#include "app/train/load_model.h"
#include "app/train/train_config.h"

namespace simclr {

// Before the recipe is resolved. The model, from the file at `path`, decides the options of the
// network and of its normalisation that were not given. Throws AgreedInputError where its encoder
// contradicts one that was.
void adopt_initial_model(TrainedModel& model, const std::string& path, const OptionSet& options,
                         TrainConfig& config);

// The file's encoder, under its head if that is the recipe's, and otherwise under a fresh one.
Weights starting_weights(const TrainedModel& initial, const TrainConfig& config, Console& console);

}  // namespace simclr
