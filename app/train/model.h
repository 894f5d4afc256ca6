#pragma once

#include "app/train/saved_state.h"

namespace simclr {

// What is trained: the parameters, the optimizer's state and any teacher, in a back end's memory.
struct Model {
  Model(Backend& backend, const TrainConfig& config);

  void upload(const SavedState& state);

  ParameterStore store;
  Memory memory;
  DeviceParameters parameters;
  Optimizer optimizer;
  std::optional<DeviceParameters> teacher;
};

}  // namespace simclr
