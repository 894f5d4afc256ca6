#include "app/nn/trained_model.h"

#include <fmt/format.h>

#include "app/nn/network.h"
#include "app/nn/resnet_import.h"
#include "io/run/safetensors.h"

namespace simclr {
namespace {

// For RGB, what torchvision's and timm's ImageNet weights expect. Other weights have no convention.
ViewFormat usual_format(int channels) {
  if (channels != 3) return {};
  return {0, ChannelValues(std::array{0.485, 0.456, 0.406}),
          ChannelValues(std::array{0.229, 0.224, 0.225})};
}

// Only our own files have a head: in others, "head." is a classifier.
void read_own_metadata(const std::map<std::string, std::string>& metadata, TrainedModel& model) {
  OptionSet options;
  HeadConfig& head = model.architecture.head;
  options.number("image_size", model.format.size, at_least(0, kLargestView), "");
  options.per_channel("mean", model.format.mean, at_least(0, 1), "");
  options.per_channel("std", model.format.stddev, above(0), "");
  options.choice("resize", model.format.resize, kResizeNames, "");
  options.choice("head", head.kind, kHeadNames, "");
  options.number("head_layers", head.layers, at_least(2, kMostHeadLayers), "");
  options.number("proj_dim", head.outputs, at_least(1, kMostClasses), "");
  options.number("proj_hidden", head.hidden, at_least(1, kMostHiddenUnits), "");
  options.flag("classifier", model.head_is_classifier, "");
  for (const auto& [key, value] : metadata) {
    if (options.find(key) != nullptr)
      options.set(key, value, Source::kConfig, "its metadata " + key);
  }
  if (head.kind != Head::kMlp || !options.given("head_layers")) head.layers = head.usual_layers();
  model.has_head = options.given("head");
  model.data = read_training_data(metadata);
}

}  // namespace

TrainedModel import_model(const std::filesystem::path& path, Console& console) {
  Safetensors file = read_safetensors(path);
  try {
    const std::map<std::string, std::string> metadata = file.metadata;
    const ImportedResNet resnet(std::move(file), console);
    TrainedModel model{.architecture = resnet.architecture(), .has_head = false};
    const int channels = model.architecture.channels;
    model.format = usual_format(channels);
    if (metadata.contains("stem")) read_own_metadata(metadata, model);
    model.format.mean.fit(channels, "its metadata mean");
    model.format.stddev.fit(channels, "its metadata std");
    model.data.channels = channels;
    model.weights = resnet.weights(model.architecture, model.has_head);
    return model;
  } catch (const InputError& error) {
    throw InputError(fmt::format("cannot use the weights in {}: {}", path.string(), error.what()));
  }
}

void export_model(const std::filesystem::path& path, const TrainedModel& model, bool with_head) {
  const Architecture& architecture = model.architecture;
  Safetensors file{.metadata = {{"format", "pt"},
                                {"arch", std::string(architecture.name())},
                                {"width", std::to_string(architecture.width)},
                                {"stem", std::string(name_of(architecture.stem, kStemNames))},
                                {"image_size", std::to_string(model.format.size)},
                                {"mean", model.format.mean.text()},
                                {"std", model.format.stddev.text()}}};
  if (architecture.channels != 3) file.metadata["in_chans"] = std::to_string(architecture.channels);
  if (model.format.resize != Resize::kCrop)
    file.metadata["resize"] = name_of(model.format.resize, kResizeNames);
  if (with_head) {
    const HeadConfig& head = architecture.head;
    file.metadata["head"] = name_of(head.kind, kHeadNames);
    file.metadata["proj_dim"] = std::to_string(head.outputs);
    file.metadata["proj_hidden"] = std::to_string(head.hidden);
    if (head.layers != head.usual_layers())
      file.metadata["head_layers"] = std::to_string(head.layers);
    if (model.head_is_classifier) file.metadata["classifier"] = "true";
  }
  write_training_data(model.data, file.metadata);
  const ParameterStore store = parameters_of(architecture);
  for (const Parameter& tensor : store.tensors()) {
    if (tensor.in_head() && !with_head) continue;
    file.tensors[tensor.name] = tensor.to_torch(tensor.buffer_in(model.weights));
    if (!tensor.name.ends_with(".running_mean")) continue;
    const std::string norm = tensor.name.substr(0, tensor.name.rfind('.'));
    file.counters[norm + ".num_batches_tracked"] = model.weights.batches_tracked;
  }
  write_safetensors(path, file);
}

}  // namespace simclr
