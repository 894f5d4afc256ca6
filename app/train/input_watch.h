#pragma once

#include "app/cli/console.h"
#include "app/train/trainer.h"

namespace simclr {

// Warns, once, when a job has waited for input for over a tenth of its time. A step waits for its
// slowest rank, so the longest wait of each step counts. All methods are collective.
class InputWatch {
 public:
  InputWatch(const World& world, Console& console, int reader_threads);

  void record(const StepInput& input);
  // Judges a job that was too short to be judged on its way.
  void finish();

 private:
  void warn_if(bool may_judge);
  std::string cause_and_cure() const;

  const World& world_;
  Console& console_;
  int reader_threads_;
  int cores_;
  std::optional<Stopwatch> clock_;  // from the first batch, for which every job has to wait
  double job_idle_seconds_ = 0;
  double own_idle_seconds_ = 0;
  ReadTime read_time_;
  bool has_warned_ = false;
};

}  // namespace simclr
