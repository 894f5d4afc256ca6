// --init: a run that starts from trained weights.
#pragma once

#include "app/model_file.h"
#include "app/train/recipe.h"

namespace simclr {

// Collective, before the recipe is resolved. The file decides the options of the model and of its
// normalisation that were not given. Throws AgreedInputError where its encoder contradicts one that
// was. Only rank 0 gets the weights.
TrainedModel adopt_initial_model(const World& world, Console& console, const std::string& path,
                                 const OptionSet& options, Recipe& recipe);

// The file's encoder, under its head if that is the recipe's, and otherwise under a fresh one.
Weights starting_weights(const TrainedModel& initial, const Recipe& recipe, Console& console);

}  // namespace simclr
