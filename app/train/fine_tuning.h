// Supervised training of the whole encoder under a new linear classifier.
#pragma once

#include "app/eval/linear_classifier.h"
#include "app/train/load_model.h"

namespace simclr {

// AdamW, with a cosine schedule after a warm-up over a tenth of the steps.
struct FineTuningOptions {
  int epochs = 30;
  int batch_size = 64;
  double lr = 1e-3;
  double weight_decay = 1e-4;
  double crop_min_scale = 0.5;
  double flip_probability = 0.5;
};

// Collective. The result's head is linear, with an output a class. Batch norm is over all ranks.
TrainedModel fine_tune(EvalContext& context, const TrainedModel& start, EvalData& data,
                       const LabelledImages& list, int classes, const FineTuningOptions& options,
                       int64_t seed);

LinearClassifier classifier_of(const TrainedModel& tuned);

}  // namespace simclr
