// A run that starts from trained weights: --init, or fine-tuning.
#pragma once

#include "app/nn/trained_model.h"

namespace simclr {

// Before the options are resolved. The model, from the file at `path`, decides those of the network
// and of its input normalisation that were not given. An RGB model is adapted to `want`'s
// channels. Throws AgreedInputError where its encoder contradicts the data or a given option.
void adopt_initial_model(TrainedModel& model, const std::string& path, const OptionSet& options,
                         Architecture& want, ViewFormat& format);

// Whether the model has the head that `architecture` describes.
bool has_same_head(const TrainedModel& model, const Architecture& architecture);

// Into `weights`, which have the same encoder and, for `with_head`, the same head.
void copy_weights(const TrainedModel& model, bool with_head, Weights& weights);

}  // namespace simclr
