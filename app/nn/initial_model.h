// A run that starts from trained weights: --init, or fine-tuning.
#pragma once

#include "app/nn/trained_model.h"

namespace simclr {

// Before the options are resolved. The model, from the file at `path`, decides those of the network
// and of its input normalisation that were not given. An RGB model is adapted to `want`'s
// channels. Its head counts only if it has the style of `want`'s, and the result says whether it
// does. Throws AgreedInputError where its encoder contradicts the data or a given option.
bool adopt_initial_model(TrainedModel& model, const std::string& path, const OptionSet& options,
                         Architecture& want, ViewFormat& format);

// Whether the model has the projector that `architecture` describes.
bool has_same_head(const TrainedModel& model, const Architecture& architecture);

// Into `weights`, of an architecture with the same encoder and, for `with_head`, the same
// projector. A predictor or prototypes then come along if they fit. Returns whether no part was
// left out.
bool copy_weights(const TrainedModel& model, const Architecture& architecture, bool with_head,
                  Weights& weights);

}  // namespace simclr
