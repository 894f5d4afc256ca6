#include "app/train/saved_state.h"

#include <fmt/format.h>

#include "app/nn/network.h"
#include "io/dataset/spec_json.h"
#include "io/run/checkpoint.h"

namespace simclr {
namespace {

// Empty without a teacher.
ParameterStore teacher_parameters(const TrainConfig& config) {
  return config.teacher() ? parameters_of(config.architecture.teacher()) : ParameterStore();
}

// Calls visit(group, tensor, the flat buffer that it lies in) for all that a checkpoint holds.
template <class State, class Visit>
void for_each_tensor(State& state, const Visit& visit) {
  const ParameterStore store = parameters_of(state.config.architecture);
  for (const Parameter& tensor : store.tensors()) {
    visit("model", tensor, tensor.buffer_in(state.weights));
    if (!tensor.trainable) continue;
    visit("optimizer/first_moment", tensor, std::span(state.optimizer.first_moments));
    if (has_second_moment(state.config.optimizer))
      visit("optimizer/second_moment", tensor, std::span(state.optimizer.second_moments));
  }
  const ParameterStore teacher = teacher_parameters(state.config);
  for (const Parameter& tensor : teacher.tensors())
    visit("teacher", tensor, tensor.buffer_in(state.teacher));
}

}  // namespace

SavedState blank_state(const TrainConfig& config) {
  const ParameterStore store = parameters_of(config.architecture);
  SavedState state{
      .config = config, .weights = store.zeros(), .teacher = teacher_parameters(config).zeros()};
  state.optimizer.first_moments.resize(store.trained_count());
  if (has_second_moment(config.optimizer))
    state.optimizer.second_moments.resize(store.trained_count());
  return state;
}

int64_t state_bytes(const TrainConfig& config) {
  const ParameterStore store = parameters_of(config.architecture);
  const int64_t copies = has_second_moment(config.optimizer) ? 3 : 2;
  const ParameterStore teacher = teacher_parameters(config);
  return int64_t{sizeof(float)} * (copies * store.trained_count() + store.running_count() +
                                   teacher.trained_count() + teacher.running_count());
}

void save_state(const std::filesystem::path& path, const SavedState& state) {
  const bool is_new =
      !state.data_record.empty() && !from_record(state.data_record).pixels.fits_first_format();
  const CheckpointHeader header{.version = state.config.fits_first_format() && !is_new ? 1 : 2,
                                .step = state.step,
                                .steps_per_epoch = state.steps_per_epoch,
                                .batches_tracked = state.weights.batches_tracked,
                                .updates = state.optimizer.updates,
                                .loss_scale_exponent = state.optimizer.loss_scale_exponent,
                                .clean_steps = state.optimizer.clean_steps,
                                .config = state.config.to_toml(),
                                .data_fingerprint = state.data_fingerprint,
                                .data_description = state.data_description,
                                .dataset = state.data_record,
                                .tuning = state.tuning};
  write_checkpoint(path, header, [&](const TensorSink& write) {
    for_each_tensor(state,
                    [&](const char* group, const Parameter& place, std::span<const float> flat) {
                      const NamedTensor tensor = place.to_torch(flat);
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
      blank_state(TrainConfig::from_toml(header.config, "the options in " + path.string()));
  state.step = header.step;
  state.steps_per_epoch = header.steps_per_epoch;
  state.data_fingerprint = header.data_fingerprint;
  state.data_description = header.data_description;
  state.data_record = header.dataset;
  state.tuning = header.tuning;
  state.weights.batches_tracked = state.teacher.batches_tracked = header.batches_tracked;
  state.optimizer.updates = header.updates;
  state.optimizer.loss_scale_exponent = header.loss_scale_exponent;
  state.optimizer.clean_steps = header.clean_steps;
  for_each_tensor(state, [&](const char* group, const Parameter& place, std::span<float> flat) {
    place.from_torch(reader.read(group, place.name, place.torch_shape), flat);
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
            fmt::format("{}. No older one is left: restore one, or start again with another {}",
                        error.what(), folder.option()));
      }
      console.warn(fmt::format("{}. Using the one before it", error.what()));
      damaged.push_back(path);
    }
  }
  return std::nullopt;
}

}  // namespace simclr
