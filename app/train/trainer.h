#pragma once

#include <array>
#include <deque>

#include "app/runtime/device.h"
#include "app/train/metrics.h"
#include "app/train/step.h"

namespace simclr {

struct StepResult {
  double loss() const { return metrics.front().second; }

  int64_t step = 0;  // from 1
  Metrics metrics;
  double learning_rate = 0;
  double gradient_norm = 0;
  double loss_scale = 1;
  // If it was asked for: the standard deviation of the unit vectors about their mean. Near 1 when
  // they are spread over the sphere, and 0 when they have collapsed.
  std::optional<double> spread;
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
  Trainer(const World& world, Device& device, Model& model, std::unique_ptr<Objective> objective,
          const Subset& data, const TrainConfig& config, const Placement& placement,
          StepTuning tuning);

  const ObjectiveSpec& spec() const { return spec_; }
  void start(int64_t steps_taken, int64_t end_step);

  // Collective. At most BatchLoader::kDeviceSlots steps may be uncollected.
  StepInput launch(bool measure_spread);
  int uncollected() const { return static_cast<int>(launched_.size()); }
  bool oldest_has_finished() const;
  // Waits for the oldest uncollected step.
  StepResult collect();

  const Memory& memory() const { return memory_; }
  const Step& step() const { return step_; }
  // One step on no data, for a DryRunBackend.
  void dry_run(Backend& backend, Collectives& collectives) const {
    step_.run(backend, collectives, loader_.blank(), lanes_[0].scalars.data(),
              Step::Extent::kWhole);
  }

 private:
  // What differs between two steps in flight.
  struct Lane {
    std::span<StepScalars> pinned_scalars;
    std::span<StepScalars> scalars;
    std::span<double> totals;  // pinned, like the next two
    std::span<UpdateState> state;
    std::span<float> unit_vectors;
    std::unique_ptr<Event> finished;
    std::function<void()> run_step;  // made from the lane's first batch
    Step::Extent extent{};           // of run_step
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
  std::unique_ptr<Objective> objective_;
  ObjectiveSpec spec_;
  TrainConfig config_;
  int64_t steps_per_epoch_;
  bool eager_;
  Memory memory_;
  BatchSplit split_;
  Step step_;
  std::array<Lane, BatchLoader::kDeviceSlots> lanes_;
  std::deque<Launched> launched_;
  int64_t steps_launched_ = 0;
  BatchLoader loader_;
};

}  // namespace simclr
