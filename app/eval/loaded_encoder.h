#pragma once

#include "app/eval/context.h"
#include "app/nn/inference_network.h"
#include "app/nn/trained_model.h"

namespace simclr {

// Collective. The model on the device, for passes of `pass_images`, or the usual number for 0, and
// no more than `images`. Refuses a pass that does not fit.
InferenceNetwork load_encoder(const EvalContext& context, const TrainedModel& model, int64_t images,
                              int pass_images = 0);

}  // namespace simclr
