// The one training loop: it launches steps, reports them, and agrees with the other ranks on when
// to validate, save and stop.
#pragma once

#include "app/train/input_watch.h"
#include "app/train/reporter.h"
#include "app/train/run.h"

namespace simclr {

class Run::Loop {
 public:
  Loop(Run& run, Trainer& trainer);

  Outcome run();

 private:
  // What any one rank may ask of all. The highest wins.
  enum Request : int64_t { kCarryOn, kSave, kStopForTime, kStopForSignal };

  Request own_request() const;
  Request agreed_request() const;
  // Returns the request that interrupted it, which is `least_stop` or higher, or else kCarryOn.
  Request validate_if_due(Request least_stop);
  bool save_is_near() const;
  // Reports the steps that have finished, and waits until at most `in_flight` have not.
  void collect(int in_flight);
  void check_finite(const StepResult& result) const;

  Run& run_;
  const RunContext& context_;
  const RunOptions& options_;
  Trainer& trainer_;
  InputWatch input_watch_;
  std::optional<Reporter> reporter_;
  Stopwatch since_save_;
};

}  // namespace simclr
