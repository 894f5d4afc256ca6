// Supervised training of the whole encoder under a new linear classifier.
#pragma once

#include "app/eval/feature_reader.h"
#include "app/nn/trained_model.h"
#include "app/train/run.h"

namespace simclr {

// AdamW, with a cosine schedule after a warm-up over a tenth of the steps.
struct FineTuningOptions {
  int epochs = 30;
  int batch_size = 64;
  double lr = 1e-3;
  double weight_decay = 1e-4;
  double crop_min_scale = 0.5;
  double flip_probability = 0.5;
  Rotate rotate = Rotate::kNone;
  int64_t seed = 0;
  StepTuning tuning{.overlap_bn = Switch::kOff};  // it has no option to give that memory back

  // With a run folder it logs, saves, resumes and stops as pre-training does.
  std::string run_folder;
  RunOptions run;
  Stopwatch job_clock;
};

// Thrown by all ranks when a signal or --max-time ends the job. The run folder has all its work.
struct FineTuningStopped : std::exception {
  explicit FineTuningStopped(Outcome outcome) : outcome(outcome) {}
  Outcome outcome;
};

// Collective. The result's head is linear, with one output per class. Batch norm is over all ranks.
TrainedModel fine_tune(EvalContext& context, const TrainedModel& initial, EvalData& data,
                       std::span<const int64_t> images, int classes,
                       const FineTuningOptions& options);

}  // namespace simclr
