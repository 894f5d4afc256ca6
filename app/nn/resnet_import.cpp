#include "app/nn/resnet_import.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "app/nn/network.h"
#include "app/nn/resnet.h"
#include "io/util/input_error.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr int kStages = 4;
constexpr std::string_view kFirstOfStage = ".0.conv1.weight";

// Of a child of an nn.Sequential.
std::optional<int> index_of(std::string_view module) {
  if (module.empty() || module.size() > 4 || !std::ranges::all_of(module, is_digit))
    return std::nullopt;
  return std::stoi(std::string(module));
}

// Modules that reweight or pool the feature map. Many are made of linear layers, as a head is.
bool names_attention(std::string_view module) {
  return has_word(module, {"se", "squeeze*", "att", "attn*", "attention*", "cbam", "eca", "gate*",
                           "nonlocal", "gem", "pool*", "avgpool", "maxpool", "blur*"});
}

bool names_encoder_part(std::string_view module) {
  return module.starts_with("layer") || names_attention(module) ||
         has_word(module, {"conv", "bn", "norm*", "stem", "relu", "act"});
}

struct FoundEncoder {
  std::string prefix;
  int first_stage = -1;  // its index in an nn.Sequential
};

std::vector<FoundEncoder> find_encoders(const Tensors& tensors) {
  std::vector<FoundEncoder> named;
  std::vector<FoundEncoder> numbered;
  for (const auto& [name, tensor] : tensors) {
    if (!name.ends_with(kFirstOfStage)) continue;
    const std::string stage = name.substr(0, name.size() - kFirstOfStage.size());
    if (stage.ends_with("layer1")) named.push_back({stage.substr(0, stage.rfind("layer1"))});
    const std::string prefix = stage.substr(0, stage.find_last_of("._/") + 1);
    const std::optional<int> index = index_of(stage.substr(prefix.size()));
    const auto is_stage = [&](int other) {
      return tensors.contains(fmt::format("{}{}{}", prefix, other, kFirstOfStage));
    };
    if (index && *index > 0 && !is_stage(*index - 1) && is_stage(*index + 1))
      numbered.push_back({prefix, *index});
  }
  return named.empty() ? numbered : named;
}

// Of several the first is taken, unless it is a moving average of another, as MoCo and its like
// keep.
std::vector<FoundEncoder> ranked_encoders(const Tensors& tensors, Console& console) {
  std::vector<FoundEncoder> encoders = find_encoders(tensors);
  if (encoders.empty()) {
    throw InputError(
        "it has no layer1.0.conv1.weight, nor 4.0.conv1.weight as an nn.Sequential would, so it is "
        "not a ResNet under torchvision's or timm's names. Nor is it a ViT under timm's or "
        "transformers' names, which has blocks.0.attn.qkv.weight or "
        "encoder.layer.0.attention.attention.query.weight");
  }
  std::stable_partition(encoders.begin(), encoders.end(), [](const FoundEncoder& encoder) {
    return !encoder.prefix.ends_with("encoder_k.") &&
           encoder.prefix.find("momentum") == std::string::npos;
  });
  if (encoders.size() > 1) {
    console.warn(fmt::format("the file holds {} encoders; using the one under '{}'",
                             encoders.size(), encoders.front().prefix));
  }
  return encoders;
}

// In an nn.Sequential: the first convolution, which modules without tensors may come before.
int stem_index(const Tensors& tensors, const FoundEncoder& encoder) {
  for (int index = 0; index < encoder.first_stage; ++index) {
    const auto found = tensors.find(fmt::format("{}{}.weight", encoder.prefix, index));
    if (found != tensors.end() && found->second.shape.size() == 4) return index;
  }
  return 0;
}

// `name` is without the prefix. Children that a ResNet does not have keep their numbers.
std::string torchvision_name(const std::string& name, int stem, int first_stage) {
  const std::string_view module = module_of(name);
  const std::optional<int> index = index_of(module);
  if (first_stage < 0 || !index) return name;
  const std::string rest = name.substr(module.size());
  if (*index >= first_stage && *index < first_stage + kStages)
    return fmt::format("layer{}{}", *index - first_stage + 1, rest);
  if (*index == stem) return "conv1" + rest;
  return *index == stem + 1 ? "bn1" + rest : name;
}

// Whether the tensor is of an earlier child of an nn.Sequential that the encoder is in.
bool comes_before(std::string_view name, std::string_view prefix) {
  while (!prefix.empty() && module_of(name) == module_of(prefix)) {
    const size_t shared = module_of(name).size() + 1;
    name.remove_prefix(std::min(shared, name.size()));
    prefix.remove_prefix(std::min(shared, prefix.size()));
  }
  const std::optional<int> own = index_of(module_of(name));
  const std::optional<int> encoders = index_of(module_of(prefix));
  return own && encoders && *own < *encoders;
}

// The modules beside the encoder's own that only read its features: by their names, or else
// because they have a linear layer of that width and no convolution.
std::set<std::string_view> find_heads(const Tensors& tensors, int features, int pool_index) {
  std::set<std::string_view> heads;
  std::set<std::string_view> convolutional;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.shape.size() == 4) convolutional.insert(module_of(name));
  }
  std::optional<int> first_index;
  for (const auto& [name, tensor] : tensors) {
    const std::string_view module = module_of(name);
    if (names_head(module) && !names_attention(module)) heads.insert(module);
    if (tensor.shape.size() != 2 || tensor.shape[1] != features || names_encoder_part(module) ||
        convolutional.contains(module)) {
      continue;
    }
    const std::optional<int> index = index_of(module);
    // Straight after the last stage nothing has pooled the map yet.
    if (index && *index <= pool_index) continue;
    heads.insert(module);
    if (index) first_index = std::min(*index, first_index.value_or(*index));
  }
  // In an nn.Sequential, all that follows a head's first layer belongs to the head.
  for (const auto& [name, tensor] : tensors) {
    if (first_index && index_of(module_of(name)) > first_index) heads.insert(module_of(name));
  }
  return heads;
}

}  // namespace

ImportedResNet::ImportedResNet(Safetensors file, Console& console) {
  for (const std::string& name : file.unread) file.tensors[name].name = name;
  const std::vector<FoundEncoder> encoders = ranked_encoders(file.tensors, console);
  const FoundEncoder& encoder = encoders.front();
  const std::string& prefix = encoder.prefix;
  const int stem = stem_index(file.tensors, encoder);
  if (encoder.first_stage >= 0) {
    pool_index_ = encoder.first_stage + kStages;
    lacks_max_pool_ = encoder.first_stage < stem + 4;  // conv1, bn1, relu, maxpool
  }
  const auto own_name = [&](const std::string& name) {
    return torchvision_name(name.substr(prefix.size()), stem, encoder.first_stage);
  };
  const auto holds_another_encoder = [&](std::string_view module) {
    const std::string start = fmt::format("{}{}.", prefix, module);
    return std::ranges::any_of(
        encoders, [&](const FoundEncoder& other) { return other.prefix.starts_with(start); });
  };
  int64_t channels = 3;
  for (const auto& [name, tensor] : file.tensors) {
    if (name.starts_with(prefix) && own_name(name) == "conv1.weight" && tensor.shape.size() == 4)
      channels = tensor.shape[1];
  }
  for (auto& [name, tensor] : file.tensors) {
    if (name.ends_with("num_batches_tracked")) continue;
    if (!name.starts_with(prefix)) {
      if (changes_pixels(tensor, channels) || name.ends_with("gem.p") || name.ends_with("pool.p") ||
          comes_before(name, prefix))
        upstream_.push_back(name);
    } else if (!holds_another_encoder(module_of(own_name(name)))) {
      tensors_[own_name(name)] = std::move(tensor);
    }
  }
  for (const auto& [name, count] : file.counters) {
    if (name.starts_with(prefix) && own_name(name) == "bn1.num_batches_tracked")
      batches_tracked_ = count;
  }
}

Architecture ImportedResNet::architecture() const {
  const auto stem = tensors_.find("conv1.weight");
  if (stem == tensors_.end() || stem->second.shape.size() != 4) {
    std::vector<std::string> instead;
    for (const auto& [name, tensor] : tensors_) {
      if (!name.starts_with("layer") && tensor.shape.size() == 4) instead.push_back(tensor.name);
    }
    throw InputError(
        fmt::format("it has no conv1.weight{}{}; only ResNets with a plain stem are supported",
                    instead.empty() ? "" : ", but ", listed(instead)));
  }
  const std::vector<int64_t>& shape = stem->second.shape;
  if (shape[0] < 8 || shape[0] > 1024 || shape[0] % kChannelMultiple != 0) {
    throw InputError(
        fmt::format("{} has {} filters, but the width must be a multiple of 8, up to 1024",
                    stem->second.name, shape[0]));
  }
  if (shape[1] < 1 || shape[1] > kMaxChannels) {
    throw InputError(fmt::format("{} takes {} channels, but a network takes 1 to {}",
                                 stem->second.name, shape[1], kMaxChannels));
  }
  Architecture architecture{.channels = static_cast<int>(shape[1]),
                            .width = static_cast<int>(shape[0]),
                            .stem = shape[2] == 3 ? Stem::kCifar : Stem::kImageNet,
                            .head = {.kind = Head::kLinear, .layers = 1}};
  if (architecture.stem == Stem::kImageNet && lacks_max_pool_) {
    throw InputError(fmt::format(
        "{} is {}x{}, but the nn.Sequential has no place for both a ReLU and a max pool after it; "
        "only a 3x3 stem is supported without the pool",
        stem->second.name, shape[2], shape[3]));
  }
  // The deepest whose third stage is there; a mismatch elsewhere is then reported by name.
  const bool bottlenecks = tensors_.contains("layer1.0.conv3.weight");
  bool found = false;
  for (const ResNetDepth& depth : kResNetDepths) {
    const std::string last = fmt::format("layer3.{}.conv1.weight", depth.blocks[2] - 1);
    if (depth.bottleneck != bottlenecks || (found && !tensors_.contains(last))) continue;
    architecture.set_name(depth.name);
    found = true;
  }
  architecture.head.hidden = architecture.features();
  return architecture;
}

std::vector<std::string> ImportedResNet::unexpected(const ParameterStore& store,
                                                    int features) const {
  std::set<std::string> known;
  for (const Parameter& place : store.tensors()) known.insert(place.name);
  const std::set<std::string_view> heads = find_heads(tensors_, features, pool_index_);
  std::vector<std::string> names = upstream_;
  for (const auto& [name, tensor] : tensors_) {
    const std::string_view module = module_of(name);
    if (known.contains(name) || heads.contains(module)) continue;
    // Whole numbers and flags of their own are bookkeeping, such as class ids.
    if (tensor.values.empty() && !names_encoder_part(module)) continue;
    const bool is_zero_bias =
        name.ends_with(".bias") && known.contains(name.substr(0, name.rfind('.')) + ".weight") &&
        !tensor.values.empty() &&
        std::ranges::all_of(tensor.values, [](float value) { return value == 0; });
    if (!is_zero_bias) names.push_back(tensor.name);
  }
  return names;
}

Weights ImportedResNet::weights(const Architecture& architecture, bool with_head) const {
  const ParameterStore store = parameters_of(architecture);
  Weights weights = checked_weights(tensors_, unexpected(store, architecture.features()),
                                    architecture, with_head);
  weights.batches_tracked = batches_tracked_;
  return weights;
}

}  // namespace simclr
