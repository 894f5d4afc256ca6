// A run's validations: when they are due, what they cost, and what they have shown.
#pragma once

#include "app/train/run_records.h"
#include "app/train/train_options.h"
#include "app/train/validator.h"

namespace simclr {

class Monitor {
 public:
  // Collective. Opens --val-data.
  Monitor(const World& world, Console& console, const TrainOptions& options,
          const Dataset& training);

  const Dataset& dataset() const { return images_.dataset; }

  // Of a rank's memory, with activations of this type.
  int64_t bytes(const TrainConfig& config, DType type, bool on_gpu);

  // Collective. Recalls what the log of a resumed run says, up to this step.
  void recall(const RunRecords* records, int64_t step);
  // Collective. Allocates.
  void prepare(Device& device);

  // A job's last step is always validated, and no step twice.
  bool is_due(int64_t step, int64_t steps_per_epoch, int64_t end_step) const;
  // Collective, with no step in flight. Calls `check_stop` now and then, which may throw on all
  // ranks. Logs the result where there are records.
  void validate(const Model& model, RunRecords* records, int64_t step, int64_t steps_per_epoch,
                std::function<void()> check_stop);

  // Says how the effective rank and k-NN accuracy have changed over the run, and how to measure the
  // encoder in full.
  void conclude() const;

 private:
  using History = std::vector<std::pair<int64_t, double>>;  // by step; on rank 0

  void watch_rank(int64_t step, double rank);
  void watch_accuracy(int64_t step, double accuracy);

  const World& world_;
  Console& console_;
  const TrainOptions& options_;
  ValidationImages images_;
  std::optional<EvalContext> context_;
  std::optional<Validator> validator_;
  int64_t last_step_ = -1;
  History accuracies_;
  History ranks_;
  bool warned_of_rank_ = false;
  bool warned_of_accuracy_ = false;
};

}  // namespace simclr
