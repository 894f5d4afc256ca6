#pragma once

#include <array>
#include <deque>

#include "app/runtime/device.h"
#include "app/train/saved_state.h"
#include "app/train/step.h"

namespace simclr {

// What is trained: the parameters and the optimizer's state, in a back end's memory.
struct Model {
  Model(Backend& backend, const TrainConfig& config);

  void upload(const SavedState& state);

  ModelLayout layout;
  Memory memory;
  Parameters parameters;
  Optimizer optimizer;
};

struct StepResult {
  int64_t step = 0;  // from 1
  double loss = 0;
  double top1 = 0;
  double learning_rate = 0;
  double gradient_norm = 0;
  double loss_scale = 1;
  // If it was asked for: the deviation of the unit vectors about their mean. Near 1 when they are
  // spread over the sphere, and 0 when they have collapsed.
  double spread = 0;
};

// How a step came by its batch.
struct StepInput {
  std::span<const ReadWarning> read_warnings;  // what reading went on past
  ReadTime read_time;
  double idle_seconds = 0;  // for which the device had nothing to do, and the batch was not ready
};

// Feeds steps to a device, and stays up to one step ahead of it, so that it never waits for the
// host.
class Trainer {
 public:
  Trainer(const World& world, Device& device, Model& model, const Dataset& dataset,
          const TrainConfig& config, const Placement& placement, StepTuning tuning);

  void start(int64_t steps_taken, int64_t end_step);

  // Collective. At most BatchLoader::kDeviceSlots steps may be uncollected.
  StepInput launch(double learning_rate, bool measure_spread);
  int uncollected() const { return static_cast<int>(launched_.size()); }
  bool oldest_has_finished() const;
  // Waits for the oldest uncollected step.
  StepResult collect();

  int reader_threads() const { return reader_threads_; }
  const Memory& memory() const { return memory_; }
  const Step& step() const { return step_; }
  // One step on no data, for a back end that only counts.
  void dry_run() const { step_.run(loader_.blank(), lanes_[0].lr.data()); }

 private:
  // What differs between two steps in flight.
  struct Lane {
    std::span<float> pinned_lr;
    std::span<float> lr;
    std::span<double> totals;  // pinned, like the next two
    std::span<UpdateState> state;
    std::span<float> unit_vectors;
    std::unique_ptr<Event> finished;
    std::function<void()> run_step;  // made from the lane's first batch
  };
  struct Launched {
    StepResult result;
    int lane;
    bool measures_spread;
  };

  bool device_is_busy() const;

  const World& world_;
  Device& device_;
  Model& model_;
  bool eager_;
  int reader_threads_;
  Memory memory_;
  BatchSplit split_;
  Step step_;
  std::array<Lane, BatchLoader::kDeviceSlots> lanes_;
  std::deque<Launched> launched_;
  int64_t steps_launched_ = 0;
  BatchLoader loader_;
};

}  // namespace simclr
