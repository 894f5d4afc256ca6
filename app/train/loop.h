#pragma once

#include "app/loader/read_warning_log.h"
#include "app/train/monitor.h"
#include "app/train/reporter.h"
#include "app/train/train_options.h"

namespace simclr {

enum class Outcome : uint8_t { kReachedEnd, kOutOfTime, kSignalled };

// A run whose options are settled and whose state is in place, on one of its ranks.
struct Run {
  // Collective. The records' folder gets a checkpoint of the model as it is; the write goes on in
  // the background.
  void save(int64_t step) const;
  void finish_saving() const;

  const World& world;
  Console& console;
  const TrainOptions& options;
  Model& model;
  RunRecords* records;  // on rank 0
  SavedState identity;  // what each checkpoint says about the run; no tensors
  Stopwatch job_clock;
  ReadWarningLog& read_warnings;
  Monitor* monitor;  // with --val-data
};

struct LoopEnd {
  Outcome outcome;
  int64_t step;
};

// Collective. Trains until `end_step`, or until any rank wants to stop; all stop after the same
// step. Throws AgreedFailure if the loss diverges.
LoopEnd train(const Run& run, Trainer& trainer, int64_t steps_taken, int64_t end_step);

}  // namespace simclr
