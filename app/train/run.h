// A training run on one of its ranks, from the state that it starts with to its end or to a stop.
// Pre-training and fine-tuning both go through it.
#pragma once

#include "app/loader/read_warning_log.h"
#include "app/train/monitor.h"
#include "app/train/resume.h"
#include "app/train/run_options.h"
#include "app/train/trainer.h"

namespace simclr {

// All of this must outlive the run.
struct RunContext {
  const World& world;
  Console& console;
  Device& device;
  Subset data;
  ReadWarningLog& read_warnings;
  RunOptions options;
  StepTuning tuning;
  Stopwatch job_clock;
  RunRecords* records = nullptr;                      // on rank 0, if the run has a folder
  Monitor* monitor = nullptr;                         // with --val-data
  std::function<void(const StepResult&)> after_step;  // if set
};

// The constructor and every method that is not const are collective.
class Run {
 public:
  // From rank 0's `start`.
  Run(RunContext context, Start start);

  const RunContext& context() const { return context_; }
  const TrainConfig& config() const { return state_.config; }
  const std::string& tuning_table() const { return state_.tuning; }
  bool resumed() const { return resumed_; }
  int64_t step() const { return state_.step; }
  int64_t steps_per_epoch() const { return state_.steps_per_epoch; }
  int64_t last_step() const { return steps_per_epoch() * config().epochs; }
  // Of this job.
  int64_t end_step() const;
  // A job that was stopped after its last step may still owe that step's validation.
  bool validation_is_due() const;
  bool nothing_is_left() const;

  // Moves the state to the device, and makes the folder this job's to write in. `config_text` and
  // `init` are as RunRecords::begin takes them.
  void begin(const std::string& config_text, const std::string& init);
  // Trains until end_step(), or until any rank wants to stop, and saves. All ranks stop after the
  // same step. `when_ready` runs once everything is allocated. Throws AgreedFailure if the loss
  // diverges.
  Outcome train(const std::function<void()>& when_ready = [] {});

  // The lines that say where the job starts and, after train(), how it has ended.
  std::string describe_start(const std::string& folder) const;
  std::string describe_end(Outcome outcome, const std::string& folder) const;

  // As they are now. They are equal on all ranks, but for the running statistics.
  Weights weights() const { return model_ ? model_->parameters.download() : state_.weights; }

 private:
  class Loop;

  // Starts to write a checkpoint in the background.
  void save();

  RunContext context_;
  SavedState state_;  // after begin(), without its tensors
  bool resumed_;
  std::optional<Model> model_;
};

}  // namespace simclr
