#include "app/train/saved_state.h"

#include <fmt/format.h>

#include "io/run/checkpoint.h"

namespace simclr {
namespace {

// Calls visit(group, tensor, the flat buffer that it lies in) for all that a checkpoint holds.
template <class State, class Visit>
void for_each_tensor(State& state, const ModelLayout& layout, const Visit& visit) {
  for (const TensorLayout& tensor : layout.tensors) {
    visit("model", tensor, state.weights.buffer_of(tensor));
    if (tensor.is_running()) continue;
    visit("optimizer/first_moment", tensor, std::span(state.optimizer.first_moments));
    if (has_second_moment(state.config.optimizer))
      visit("optimizer/second_moment", tensor, std::span(state.optimizer.second_moments));
  }
}

void broadcast(const World& world, std::vector<float>& values) {
  values.resize(world.all_reduce_max(world.is_root() ? std::ssize(values) : 0));
  world.broadcast(std::as_writable_bytes(std::span(values)));
}

void broadcast(const World& world, int64_t& value) {
  world.broadcast(std::as_writable_bytes(std::span(&value, 1)));
}

}  // namespace

SavedState blank_state(const TrainConfig& config) {
  const ModelLayout layout(config.architecture);
  SavedState state{.config = config, .weights = Weights(layout)};
  state.optimizer.first_moments.resize(layout.weight_count);
  if (has_second_moment(config.optimizer))
    state.optimizer.second_moments.resize(layout.weight_count);
  return state;
}

int64_t state_bytes(const TrainConfig& config) {
  const ModelLayout layout(config.architecture);
  const int64_t copies = has_second_moment(config.optimizer) ? 3 : 2;
  return int64_t{sizeof(float)} * (copies * layout.weight_count + layout.running_count);
}

void save_state(const std::filesystem::path& path, const SavedState& state) {
  const CheckpointHeader header{.step = state.step,
                                .steps_per_epoch = state.steps_per_epoch,
                                .batches_tracked = state.weights.batches_tracked,
                                .updates = state.optimizer.updates,
                                .loss_scale_exponent = state.optimizer.loss_scale_exponent,
                                .clean_steps = state.optimizer.clean_steps,
                                .config = state.config.to_toml(),
                                .data_fingerprint = state.data_fingerprint,
                                .data_description = state.data_description,
                                .dataset = state.data_record};
  write_checkpoint(path, header, [&](const TensorSink& write) {
    for_each_tensor(state, ModelLayout(state.config.architecture),
                    [&](const char* group, const TensorLayout& place, std::span<const float> flat) {
                      const NamedTensor tensor = to_torch(place, flat);
                      if (!all_finite(tensor)) {
                        throw std::runtime_error(
                            fmt::format("training diverged: {} is not finite after step {}, so it "
                                        "was not saved. Lower --lr",
                                        tensor.name, state.step));
                      }
                      write(group, tensor);
                    });
  });
}

SavedState load_state(const std::filesystem::path& path) {
  const CheckpointReader reader(path);
  const CheckpointHeader& header = reader.header();
  SavedState state =
      blank_state(TrainConfig::from_toml(header.config, "the recipe in " + path.string()));
  state.step = header.step;
  state.steps_per_epoch = header.steps_per_epoch;
  state.data_fingerprint = header.data_fingerprint;
  state.data_description = header.data_description;
  state.data_record = header.dataset;
  state.weights.batches_tracked = header.batches_tracked;
  state.optimizer.updates = header.updates;
  state.optimizer.loss_scale_exponent = header.loss_scale_exponent;
  state.optimizer.clean_steps = header.clean_steps;
  for_each_tensor(state, ModelLayout(state.config.architecture),
                  [&](const char* group, const TensorLayout& place, std::span<float> flat) {
                    from_torch(place, reader.read(group, place.name, torch_shape(place)), flat);
                  });
  return state;
}

std::optional<SavedState> load_newest_state(const RunFolder& folder, Console& console,
                                            std::vector<std::filesystem::path>& damaged) {
  const std::vector<std::filesystem::path> checkpoints = folder.checkpoints();
  for (const std::filesystem::path& path : checkpoints) {
    try {
      return load_state(path);
    } catch (const DamagedCheckpoint& error) {
      if (path == checkpoints.back()) {
        throw InputError(
            fmt::format("{}. No older one is left: restore one, or start again with another --out",
                        error.what()));
      }
      console.warn(fmt::format("{}. Using the one before it", error.what()));
      damaged.push_back(path);
    }
  }
  return std::nullopt;
}

void broadcast(const World& world, Weights& weights) {
  broadcast(world, weights.trained);
  broadcast(world, weights.running);
  broadcast(world, weights.batches_tracked);
}

void broadcast(const World& world, SavedState& state) {
  std::string config = world.is_root() ? state.config.to_toml() : "";
  world.broadcast(config);
  state.config = TrainConfig::from_toml(config, "rank 0's recipe");
  OptimizerState& optimizer = state.optimizer;
  for (int64_t* number : {&state.step, &state.steps_per_epoch, &optimizer.updates,
                          &optimizer.loss_scale_exponent, &optimizer.clean_steps}) {
    broadcast(world, *number);
  }
  broadcast(world, state.weights);
  broadcast(world, optimizer.first_moments);
  broadcast(world, optimizer.second_moments);
}

}  // namespace simclr
