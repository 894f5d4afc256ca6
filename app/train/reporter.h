#pragma once

#include "app/train/collapse_watch.h"
#include "app/train/run_records.h"
#include "app/train/trainer.h"

namespace simclr {

// Turns the steps' results into the log and the console's lines. It runs on rank 0.
class Reporter {
 public:
  struct Run {
    int64_t steps_taken;
    int64_t end_step;  // of this job
    int64_t steps_per_epoch;
    int epochs;
    int batch_size;
    int64_t log_every;
    bool scales_loss;
  };

  Reporter(Console& console, RunRecords& records, const Heartbeat& heartbeat,
           const ObjectiveSpec& objective, const Run& run)
      : console_(console),
        records_(records),
        heartbeat_(heartbeat),
        collapse_watch_(objective.collapses),
        run_(run),
        last_row_(mark(run.steps_taken)) {}

  bool logs(int64_t step) const {
    return step == 1 || step % run_.log_every == 0 || step == run_.end_step;
  }
  void report(const StepResult& result);
  // Runs `work`, whose time then counts towards no step.
  void set_aside(const std::function<void()>& work);

 private:
  struct Mark {
    int64_t step = 0;
    double seconds = 0;
    double data_seconds = 0;
    double rank_seconds = 0;
    double save_seconds = 0;
  };

  Mark mark(int64_t step) const;
  int64_t epoch_of(int64_t step) const { return (step - 1) / run_.steps_per_epoch + 1; }
  std::string line(const StepResult& result) const;
  void log(const StepResult& result);

  Console& console_;
  RunRecords& records_;
  const Heartbeat& heartbeat_;
  CollapseWatch collapse_watch_;
  Run run_;
  Stopwatch clock_;
  Mark last_row_;
  Mark last_step_;
  double step_seconds_ = 0;  // smoothed
  double progress_shown_at_ = -1;
};

}  // namespace simclr
