#include "app/train/model.h"

#include "app/nn/network.h"

namespace simclr {

Model::Model(Backend& backend, const TrainConfig& config)
    : store(parameters_of(config.architecture)),
      memory(backend),
      parameters(memory, store, true),
      optimizer(memory, store, parameters, config) {
  if (config.teacher())
    teacher.emplace(memory, parameters_of(config.architecture.teacher()), false);
}

void Model::upload(const SavedState& state) {
  parameters.upload(state.weights);
  optimizer.upload(state.optimizer);
  if (teacher) teacher->upload(state.teacher);
}

}  // namespace simclr
