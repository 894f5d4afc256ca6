#include "app/model_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "app/train/saved_state.h"
#include "io/util/file_system.h"
#include "io/run/checkpoint.h"
#include "io/run/safetensors.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

// What torchvision's and timm's ImageNet weights expect.
constexpr ViewFormat kImageNetFormat{0, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};

using Tensors = std::map<std::string, NamedTensor>;

std::string counter_name(const TensorLayout& running_mean) {
  return running_mean.name.substr(0, running_mean.name.rfind('.')) + ".num_batches_tracked";
}

// Wrappers add prefixes such as "module." and "backbone.". Of several encoders the first is taken,
// unless it is a moving average of another, as MoCo and its like keep.
std::string encoder_prefix(const Tensors& tensors, Console& console) {
  constexpr std::string_view kLandmark = "layer1.0.conv1.weight";
  std::vector<std::string> prefixes;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(kLandmark))
      prefixes.push_back(name.substr(0, name.size() - kLandmark.size()));
  }
  if (prefixes.empty()) {
    throw InputError(fmt::format(
        "it has no {}, so it is not a ResNet under torchvision's or timm's names", kLandmark));
  }
  std::stable_partition(prefixes.begin(), prefixes.end(), [](const std::string& prefix) {
    return !prefix.ends_with("encoder_k.") && prefix.find("momentum") == std::string::npos;
  });
  if (prefixes.size() > 1) {
    console.warn(fmt::format("the file holds {} encoders; using the one under '{}'",
                             prefixes.size(), prefixes.front()));
  }
  return prefixes.front();
}

Tensors without_prefix(Tensors tensors, const std::string& prefix) {
  Tensors result;
  while (!tensors.empty()) {
    Tensors::node_type entry = tensors.extract(tensors.begin());
    if (!entry.key().starts_with(prefix)) continue;
    entry.mapped().name = entry.key().erase(0, prefix.size());
    result.insert(std::move(entry));
  }
  return result;
}

Architecture encoder_of(const Tensors& tensors) {
  const auto stem = tensors.find("conv1.weight");
  if (stem == tensors.end() || stem->second.shape.size() != 4)
    throw InputError("it has no conv1.weight; only ResNets with a plain stem are supported");
  const std::vector<int64_t>& shape = stem->second.shape;
  if (shape[0] < 8 || shape[0] > 1024 || shape[0] % kChannelMultiple != 0) {
    throw InputError(fmt::format(
        "conv1.weight has {} filters, but the width must be a multiple of 8, up to 1024",
        shape[0]));
  }
  Architecture architecture{.width = static_cast<int>(shape[0]),
                            .stem = shape[2] == 3 ? Stem::kCifar : Stem::kImageNet,
                            .head = Head::kLinear};
  // The deepest whose third stage is there; a mismatch elsewhere is then reported by name.
  const bool bottlenecks = tensors.contains("layer1.0.conv3.weight");
  architecture.depth = bottlenecks ? Depth::k50 : Depth::k18;
  for (const Depth depth : {Depth::k34, Depth::k101, Depth::k152}) {
    const std::string last = fmt::format("layer3.{}.conv1.weight", blocks_a_stage(depth)[2] - 1);
    if (has_bottlenecks(depth) == bottlenecks && tensors.contains(last)) architecture.depth = depth;
  }
  architecture.hidden = architecture.features();
  return architecture;
}

// Only our own files have a head: in others, "head." is a classifier.
void read_own_metadata(const std::map<std::string, std::string>& metadata, TrainedModel& model) {
  OptionSet options;
  Architecture& architecture = model.architecture;
  options.number("image_size", model.format.size, at_least(0, kLargestView), "");
  options.colour("mean", model.format.mean, at_least(0, 1), "");
  options.colour("std", model.format.deviation, above(0), "");
  options.choice("head", architecture.head, kHeadNames, "");
  options.number("proj_dim", architecture.projection, at_least(1, 1 << 17), "");
  options.number("proj_hidden", architecture.hidden, at_least(1, 32768), "");
  for (const auto& [key, value] : metadata) {
    if (options.find(key) != nullptr)
      options.set(key, value, Source::kConfig, "its metadata " + key);
  }
  model.has_head = options.given("head");
}

void read_weights(Tensors& tensors, TrainedModel& model) {
  const ModelLayout layout(model.architecture);
  std::vector<std::string> problems;
  for (const TensorLayout& place : layout.tensors) {
    if (place.in_head() && !model.has_head) continue;
    const auto found = tensors.find(place.name);
    if (found == tensors.end()) {
      problems.push_back(place.name + " is missing");
    } else if (const NamedTensor& tensor = found->second; tensor.shape != torch_shape(place)) {
      problems.push_back(fmt::format("{} has shape [{}], not [{}]", place.name,
                                     fmt::join(tensor.shape, ", "),
                                     fmt::join(torch_shape(place), ", ")));
    } else if (!all_finite(tensor)) {
      problems.push_back(place.name + " is not finite");
    } else if (place.role == Role::kRunningVariance &&
               *std::min_element(tensor.values.begin(), tensor.values.end()) < 0) {
      problems.push_back(place.name + " is negative");
    }
  }
  for (const auto& [name, tensor] : tensors) {
    const auto is_it = [&wanted = name](const TensorLayout& place) { return place.name == wanted; };
    if (!name.starts_with("layer") || name.ends_with("num_batches_tracked")) continue;
    if (std::none_of(layout.tensors.begin(), layout.tensors.end(), is_it))
      problems.push_back(name + " is unexpected");
  }
  if (!problems.empty()) {
    const size_t shown = std::min<size_t>(problems.size(), 5);
    throw InputError(fmt::format(
        "it is nearest to {} of width {}, but {}{}", name_of(model.architecture.depth, kDepthNames),
        model.architecture.width, fmt::join(std::span(problems).first(shown), "; "),
        shown < problems.size() ? fmt::format("; and {} more", problems.size() - shown) : ""));
  }
  model.weights = Weights(layout);
  for (const TensorLayout& place : layout.tensors) {
    if (model.has_head || !place.in_head())
      from_torch(place, tensors.at(place.name), model.weights.buffer_of(place));
  }
}

TrainedModel load_safetensors(const fs::path& path, Console& console) {
  Safetensors file = read_safetensors(path);
  try {
    const std::string prefix = encoder_prefix(file.tensors, console);
    Tensors tensors = without_prefix(std::move(file.tensors), prefix);
    TrainedModel model{encoder_of(tensors), kImageNetFormat, {}, false};
    if (file.metadata.contains("stem")) read_own_metadata(file.metadata, model);
    read_weights(tensors, model);
    model.weights.batches_tracked = file.counters[prefix + "bn1.num_batches_tracked"];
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
  return {state->recipe.architecture, state->recipe.format, std::move(state->weights)};
}

TrainedModel load_model_on_root(const World& world, Console& console, const fs::path& path) {
  TrainedModel model;
  world.together([&] {
    if (world.is_root()) model = load_model(path, console);
  });
  world.broadcast(std::as_writable_bytes(std::span(&model.architecture, 1)));
  world.broadcast(std::as_writable_bytes(std::span(&model.format, 1)));
  world.broadcast(std::as_writable_bytes(std::span(&model.has_head, 1)));
  return model;
}

void export_model(const fs::path& path, const TrainedModel& model, bool with_head) {
  const Architecture& architecture = model.architecture;
  Safetensors file{
      .metadata = {{"format", "pt"},
                   {"arch", std::string(name_of(architecture.depth, kDepthNames))},
                   {"width", std::to_string(architecture.width)},
                   {"stem", std::string(name_of(architecture.stem, kStemNames))},
                   {"image_size", std::to_string(model.format.size)},
                   {"mean", fmt::format("{}", fmt::join(model.format.mean, ","))},
                   {"std", fmt::format("{}", fmt::join(model.format.deviation, ","))}}};
  if (with_head) {
    file.metadata["head"] = name_of(architecture.head, kHeadNames);
    file.metadata["proj_dim"] = std::to_string(architecture.projection);
    file.metadata["proj_hidden"] = std::to_string(architecture.hidden);
  }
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
