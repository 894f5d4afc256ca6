#include "app/nn/trained_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "app/nn/network.h"
#include "app/nn/resnet_import.h"
#include "app/nn/vit_import.h"
#include "io/util/file_system.h"
#include "io/util/sorted.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;
using Metadata = std::map<std::string, std::string>;

// For RGB, what torchvision's and timm's ImageNet weights expect. Other weights have no convention.
ViewFormat usual_format(int channels) {
  if (channels != 3) return {};
  return {0, ChannelValues(std::array{0.485, 0.456, 0.406}),
          ChannelValues(std::array{0.229, 0.224, 0.225})};
}

// A ViT's metadata has the options of its weights, with underscores for hyphens.
template <class Visit>
void for_each_vit_key(VitConfig& vit, const Visit& visit) {
  OptionSet options;
  vit.declare(options);
  for (const Option& option : options.all()) {
    if (is_among(option.name, {"drop-path", "freeze-embedding"})) continue;
    std::string key = option.name;
    std::ranges::replace(key, '-', '_');
    visit(options, option, key);
  }
}

bool is_our_own(const Metadata& metadata) {
  return metadata.contains("stem") || metadata.contains("position_resize");
}

void read_class_names(const Metadata& metadata, TrainedModel& model) {
  const auto found = metadata.find("class_names");
  if (found == metadata.end()) return take_recorded_class_names(model);
  const nlohmann::json names = nlohmann::json::parse(found->second, nullptr, false);
  const int classes = model.architecture.head.outputs;
  if (!names.is_array() || std::ssize(names) != classes ||
      !std::all_of(names.begin(), names.end(), std::mem_fn(&nlohmann::json::is_string))) {
    throw InputError(
        fmt::format("its metadata class_names must be a JSON array of {} strings", classes));
  }
  names.get_to(model.class_names);
}

// Only our own files have a head: in others, "head." is a classifier.
void read_own_metadata(const Metadata& metadata, TrainedModel& model) {
  OptionSet options;
  HeadConfig& head = model.architecture.head;
  options.number("image_size", model.format.size, at_least(0, kLargestView), "");
  options.per_channel("mean", model.format.mean, at_least(0, 1), "");
  options.per_channel("std", model.format.stddev, above(0), "");
  options.choice("resize", model.format.resize, kResizeNames, "");
  options.choice("head", head.kind, kHeadNames, "");
  options.choice("head_activation", head.style.activation, kHeadActivationNames, "");
  options.choice("head_ending", head.style.ending, kHeadEndingNames, "");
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
  if (model.head_is_classifier) read_class_names(metadata, model);
  if (!model.architecture.is_vit()) return;

  VitConfig& vit = model.architecture.vit;
  for_each_vit_key(vit, [&](OptionSet& own, const Option& option, const std::string& key) {
    if (metadata.contains(key))
      own.set(option.name, metadata.at(key), Source::kConfig, "its metadata " + key);
  });
  if (vit.heads != 0) vit.check_heads(model.architecture.width, "its metadata heads");
  if (const auto name = metadata.find("arch");
      name != metadata.end() && std::ranges::count(kVitSizes, name->second, &VitSize::name) == 1)
    model.architecture.set_name(name->second);
}

void take_normalization(const ModelConfig& config, ViewFormat& format) {
  if (config.mean.empty() || config.stddev.empty()) return;
  OptionSet options;
  options.per_channel("mean", format.mean, at_least(0, 1), "");
  options.per_channel("std", format.stddev, above(0), "");
  for (const auto& [name, values] : {std::pair("mean", &config.mean), {"std", &config.stddev}}) {
    options.set(name, to_text(*values), Source::kConfig,
                fmt::format("the {} in its folder's JSON files", name));
  }
}

template <class Imported>
TrainedModel model_of(const Imported& imported, const Metadata& metadata,
                      const std::optional<ModelConfig>& config) {
  TrainedModel model{.architecture = imported.architecture(), .has_head = false};
  const int channels = model.architecture.channels;
  model.format = usual_format(channels);
  if (config) take_normalization(*config, model.format);
  if (is_our_own(metadata)) read_own_metadata(metadata, model);
  model.format.mean.fit(channels, "its metadata mean");
  model.format.stddev.fit(channels, "its metadata std");
  model.data.channels = channels;
  model.weights = imported.weights(model.architecture, model.has_head);
  return model;
}

}  // namespace

void take_recorded_class_names(TrainedModel& model) {
  if (!model.head_is_classifier || !model.data.spec) return;
  const std::vector<std::string>& names = model.data.spec->labels.class_names;
  // The record has U+FFFD for any byte that is not UTF-8, which can make two names one.
  if (std::ssize(names) == model.architecture.head.outputs &&
      distinct(names).size() == names.size())
    model.class_names = names;
}

bool is_model_folder(const fs::path& path) {
  return is_file(path / kFolderWeights) || is_file(path / "config.json");
}

TrainedModel import_model(const fs::path& path, Console& console) {
  const bool is_whole_folder = is_folder(path);
  const fs::path weights = is_whole_folder ? path / kFolderWeights : path;
  if (is_whole_folder && !is_file(weights)) {
    throw InputError(
        fmt::format("{} has no {}. Load the model in PyTorch and save it in one file, with "
                    "save_pretrained or safetensors.torch.save_file",
                    path.string(), kFolderWeights));
  }
  Safetensors file = read_safetensors(weights);
  const Metadata metadata = file.metadata;
  const bool is_vit = ImportedVit::is_in(file);
  // Beside a file of another name, a config may be of any model.
  std::optional<ModelConfig> config;
  if (weights.filename() == kFolderWeights && !is_our_own(metadata) && (is_vit || is_whole_folder))
    config = read_model_config(weights.parent_path());
  try {
    if (!is_vit) return model_of(ImportedResNet(std::move(file), console), metadata, config);
    const ImportedVit vit(std::move(file), config, console);
    return model_of(vit, metadata, vit.config());
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot use the weights in {}: {}", weights.string(), error.what()));
  }
}

void settle_unseen(TrainedModel& model, const OptionSet& options, const VitConfig& given,
                   Console& console) {
  Architecture& architecture = model.architecture;
  if (!architecture.is_vit()) {
    for (const char* name : {"heads", "position-resize", "norm-eps"}) {
      if (!options.given(name)) continue;
      throw InputError(fmt::format("--{} is an option of ViTs, but the weights are of a {}", name,
                                   architecture.name()));
    }
    return;
  }
  VitConfig& vit = architecture.vit;
  if (options.given("position-resize")) vit.position_resize = given.position_resize;
  if (options.given("norm-eps")) vit.epsilon = given.epsilon;
  if (options.given("heads")) {
    if (vit.heads != 0 && vit.heads != given.heads) {
      throw InputError(
          fmt::format("--heads is {}, but the weights were trained with {}; leave it out",
                      given.heads, vit.heads));
    }
    vit.heads = given.heads;
    return vit.check_heads(architecture.width);
  }
  if (vit.heads != 0) return;
  if (architecture.width % kUsualHeadSize != 0) {
    throw InputError(
        "a ViT's weights do not show how many attention heads it has; give that as --heads");
  }
  vit.heads = architecture.width / kUsualHeadSize;
  console.warn(fmt::format(
      "a ViT's weights do not show how many attention heads it has, so the usual {} are assumed. "
      "With the wrong number the features are wrong; --heads says it (MoCo v3's ViT-S has 12)",
      vit.heads));
}

void warn_of_small_views(Console& console, const Architecture& trained, int view_size) {
  const int own = std::min(trained.vit.position_grid * trained.vit.patch_size, kUsualView);
  if (own <= 2 * view_size) return;
  console.warn(fmt::format(
      "these weights were trained on views of at least {} px, and get {} px, from the images' own "
      "size. A larger --image-size gives better features",
      own, view_size));
}

std::string timm_constructor(const Architecture& architecture) {
  const VitConfig& vit = architecture.vit;
  const int width = architecture.width;
  std::string text = fmt::format(
      "timm.models.VisionTransformer(img_size={}, patch_size={}, in_chans={}, num_classes=0, "
      "embed_dim={}, depth={}, num_heads={}, dynamic_img_size=True",
      vit.position_grid * vit.patch_size, vit.patch_size, architecture.channels, width, vit.depth,
      vit.heads);
  // timm rounds the product with the width down.
  if (vit.mlp_dim != 4 * width) text += fmt::format(", mlp_ratio={}.5/{}", vit.mlp_dim, width);
  if (vit.layer_scale > 0) text += fmt::format(", init_values={}", vit.layer_scale);
  if (vit.registers > 0) text += fmt::format(", reg_tokens={}", vit.registers);
  if (vit.positions == Positions::kPatches) text += ", no_embed_class=True";
  if (vit.pool == Pooling::kAverage) text += ", global_pool='avg'";
  if (vit.epsilon != VitConfig().epsilon)
    text += fmt::format(", norm_layer=functools.partial(torch.nn.LayerNorm, eps={})", vit.epsilon);
  return text + ")";
}

Metadata metadata_of(const TrainedModel& model, bool with_head) {
  const Architecture& architecture = model.architecture;
  Metadata metadata{{"format", "pt"},
                    {"arch", std::string(architecture.name())},
                    {"width", std::to_string(architecture.width)},
                    {"image_size", std::to_string(model.format.size)},
                    {"mean", model.format.mean.text()},
                    {"std", model.format.stddev.text()}};
  if (VitConfig vit = architecture.vit; architecture.is_vit()) {
    for_each_vit_key(vit, [&](OptionSet&, const Option& option, const std::string& key) {
      metadata[key] = to_text(option.value());
    });
  } else {
    metadata["stem"] = name_of(architecture.stem, kStemNames);
  }
  if (architecture.channels != 3) metadata["in_chans"] = std::to_string(architecture.channels);
  if (model.format.resize != Resize::kCrop)
    metadata["resize"] = name_of(model.format.resize, kResizeNames);
  if (with_head) {
    const HeadConfig& head = architecture.head;
    metadata["head"] = name_of(head.kind, kHeadNames);
    metadata["proj_dim"] = std::to_string(head.outputs);
    metadata["proj_hidden"] = std::to_string(head.hidden);
    if (head.layers != head.usual_layers()) metadata["head_layers"] = std::to_string(head.layers);
    if (head.style != HeadStyle{}) {
      metadata["head_activation"] = name_of(head.style.activation, kHeadActivationNames);
      metadata["head_ending"] = name_of(head.style.ending, kHeadEndingNames);
    }
    if (model.head_is_classifier) metadata["classifier"] = "true";
    nlohmann::json names;
    for (const std::string& name : model.class_names) names.push_back(as_utf8(name));
    if (!names.empty()) metadata["class_names"] = names.dump();
  }
  write_training_data(model.data, metadata);
  return metadata;
}

void export_model(const fs::path& path, const TrainedModel& model, bool with_head) {
  Safetensors file{.metadata = metadata_of(model, with_head)};
  const ParameterStore store = parameters_of(model.architecture);
  for (const Parameter& tensor : store.tensors()) {
    if (tensor.part > (with_head ? Part::kProjector : Part::kEncoder)) continue;
    file.tensors[tensor.name] = tensor.to_torch(tensor.buffer_in(model.weights));
    if (!tensor.name.ends_with(".running_mean")) continue;
    const std::string norm = tensor.name.substr(0, tensor.name.rfind('.'));
    file.counters[norm + ".num_batches_tracked"] = model.weights.batches_tracked;
  }
  write_safetensors(path, file);
}

}  // namespace simclr
