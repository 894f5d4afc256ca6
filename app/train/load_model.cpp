#include "app/train/load_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/nn/resnet_import.h"
#include "app/train/saved_state.h"
#include "io/run/checkpoint.h"
#include "io/run/safetensors.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

// What torchvision's and timm's ImageNet weights expect.
constexpr ViewFormat kImageNetFormat{0, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};

std::string counter_name(const TensorLayout& running_mean) {
  return running_mean.name.substr(0, running_mean.name.rfind('.')) + ".num_batches_tracked";
}

// Only our own files have a head: in others, "head." is a classifier.
void read_own_metadata(const std::map<std::string, std::string>& metadata, TrainedModel& model) {
  OptionSet options;
  Architecture& architecture = model.architecture;
  options.number("image_size", model.format.size, at_least(0, kLargestView), "");
  options.colour("mean", model.format.mean, at_least(0, 1), "");
  options.colour("std", model.format.stddev, above(0), "");
  options.choice("head", architecture.head, kHeadNames, "");
  options.number("proj_dim", architecture.projection, at_least(1, 1 << 17), "");
  options.number("proj_hidden", architecture.hidden, at_least(1, 32768), "");
  options.flag("classifier", model.head_is_classifier, "");
  for (const auto& [key, value] : metadata) {
    if (options.find(key) != nullptr)
      options.set(key, value, Source::kConfig, "its metadata " + key);
  }
  model.has_head = options.given("head");
  model.data = read_training_data(metadata);
}

TrainedModel load_safetensors(const fs::path& path, Console& console) {
  Safetensors file = read_safetensors(path);
  try {
    const std::map<std::string, std::string> metadata = file.metadata;
    const ImportedResNet resnet(std::move(file), console);
    TrainedModel model{resnet.architecture(), kImageNetFormat, {}, false};
    if (metadata.contains("stem")) read_own_metadata(metadata, model);
    model.weights = resnet.weights(model.architecture, model.has_head);
    return model;
  } catch (const InputError& error) {
    throw InputError(fmt::format("cannot use the weights in {}: {}", path.string(), error.what()));
  }
}

}  // namespace

TrainedModel load_model(const fs::path& path, Console& console) {
  if (!path_exists(path)) {
    throw InputError(
        fmt::format("{} does not exist; give a run folder, a checkpoint or a .safetensors file",
                    path.string()));
  }
  std::optional<SavedState> state;
  if (is_folder(path)) {
    std::vector<fs::path> damaged;
    state = load_newest_state(RunFolder(path), console, damaged);
    if (!state)
      throw InputError(fmt::format(
          "{} has no checkpoint; give the folder that train wrote as --out", path.string()));
  } else if (path.extension() == ".h5" || is_checkpoint(path)) {
    state = load_state(path);
  } else {
    return load_safetensors(path, console);
  }
  return {.architecture = state->config.architecture,
          .format = state->config.format,
          .weights = std::move(state->weights),
          .data = trained_on(state->data_record,
                             is_folder(path) ? RunFolder(path).checkpoint(state->step) : path)};
}

TrainedModel load_model_on_root(const World& world, Console& console, const fs::path& path) {
  TrainedModel model;
  world.sync_errors([&] {
    if (world.is_root()) model = load_model(path, console);
  });
  world.broadcast(std::as_writable_bytes(std::span(&model.architecture, 1)));
  world.broadcast(std::as_writable_bytes(std::span(&model.format, 1)));
  world.broadcast(std::as_writable_bytes(std::span(&model.has_head, 1)));
  world.broadcast(std::as_writable_bytes(std::span(&model.head_is_classifier, 1)));
  return model;
}

void export_model(const fs::path& path, const TrainedModel& model, bool with_head) {
  const Architecture& architecture = model.architecture;
  Safetensors file{.metadata = {{"format", "pt"},
                                {"arch", std::string(name_of(architecture.depth, kDepthNames))},
                                {"width", std::to_string(architecture.width)},
                                {"stem", std::string(name_of(architecture.stem, kStemNames))},
                                {"image_size", std::to_string(model.format.size)},
                                {"mean", fmt::format("{}", fmt::join(model.format.mean, ","))},
                                {"std", fmt::format("{}", fmt::join(model.format.stddev, ","))}}};
  if (with_head) {
    file.metadata["head"] = name_of(architecture.head, kHeadNames);
    file.metadata["proj_dim"] = std::to_string(architecture.projection);
    file.metadata["proj_hidden"] = std::to_string(architecture.hidden);
    if (model.head_is_classifier) file.metadata["classifier"] = "true";
  }
  write_training_data(model.data, file.metadata);
  const ModelLayout layout(architecture);
  for (const TensorLayout& place : layout.tensors) {
    if (place.in_head() && !with_head) continue;
    file.tensors[place.name] = to_torch(place, model.weights.buffer_of(place));
    if (place.role == Role::kRunningMean)
      file.counters[counter_name(place)] = model.weights.batches_tracked;
  }
  write_safetensors(path, file);
}

}  // namespace simclr
