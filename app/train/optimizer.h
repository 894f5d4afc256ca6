// The optimizer's state in a back end's memory, and the update of the parameters.
#pragma once

#include "app/nn/device_parameters.h"
#include "app/train/train_config.h"

namespace simclr {

// The state on the host. Empty moments are zeros.
struct OptimizerState {
  std::vector<float> first_moments;
  std::vector<float> second_moments;
  int64_t updates = 0;
  int64_t loss_scale_exponent = 0;  // 0 unless it was last run in fp16
  int64_t clean_steps = 0;

  auto fields() {
    return std::tie(first_moments, second_moments, updates, loss_scale_exponent, clean_steps);
  }
};

class Optimizer {
 public:
  Optimizer(Memory& memory, const ParameterStore& store, const DeviceParameters& parameters,
            const TrainConfig& config);

  void upload(const OptimizerState& state) const;
  // Into the buffers of `reused`, if it has any.
  OptimizerState download(OptimizerState reused = {}) const;

  void step(Backend& backend, std::span<const float> gradients, const UpdateScalars* scalars) const;

  const UpdateState* state() const { return update_.state; }
  // fp16 gradients overflow now and then by design; that step is skipped and the scale halved.
  bool scales_loss() const { return update_.rule.dynamic_loss_scale; }

 private:
  Backend& backend_;
  Update update_;
};

}  // namespace simclr
