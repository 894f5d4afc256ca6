#include "app/nn/vit_import.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "app/nn/network.h"
#include "io/util/input_error.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr std::string_view kTimmMark = "blocks.0.attn.qkv.weight";
constexpr std::string_view kTransformersMark = "encoder.layer.0.attention.attention.query.weight";

// From transformers' names for ViT and DINOv2 to timm's, in this order.
constexpr auto kRenamings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"embeddings.patch_embeddings.projection.", "patch_embed.proj."},
    {"embeddings.position_embeddings", "pos_embed"},
    {"embeddings.", ""},
    {"encoder.layer.", "blocks."},
    {"attention.attention.", "attn."},
    {"attention.output.dense.", "attn.proj."},
    {"intermediate.dense.", "mlp.fc1."},
    {"output.dense.", "mlp.fc2."},
    {"layernorm_before.", "norm1."},
    {"layernorm_after.", "norm2."},
    {"layernorm.", "norm."},
    {"layer_scale1.lambda1", "ls1.gamma"},
    {"layer_scale2.lambda1", "ls2.gamma"},
});

std::string timm_name(std::string name) {
  for (const auto& [theirs, ours] : kRenamings) {
    if (const size_t at = name.find(theirs); at != std::string::npos)
      name.replace(at, theirs.size(), ours);
  }
  return name;
}

struct FoundVit {
  std::string prefix;
  bool is_of_transformers = false;
};

// Of several, DINO's teacher comes first, since it is the one to evaluate, and MoCo's momentum
// encoder last.
std::vector<FoundVit> ranked_encoders(const Tensors& tensors) {
  std::vector<FoundVit> encoders;
  for (const auto& [name, tensor] : tensors) {
    for (const std::string_view mark : {kTimmMark, kTransformersMark}) {
      if (name.ends_with(mark))
        encoders.push_back({name.substr(0, name.size() - mark.size()), mark == kTransformersMark});
    }
  }
  std::ranges::stable_sort(encoders, {}, [](const FoundVit& encoder) {
    if (has_word(encoder.prefix, {"teacher"})) return 0;
    return has_word(encoder.prefix, {"momentum", "k"}) ? 2 : 1;
  });
  return encoders;
}

void check_transformers_config(const std::optional<ModelConfig>& config) {
  if (!config || config->model_type.empty()) {
    throw InputError(
        "it has transformers' names, but is not the model.safetensors of a folder with "
        "transformers' config.json, which says how many heads the model has. Give the model's "
        "whole folder");
  }
  if (!is_among(config->model_type, {"vit", "dinov2", "dinov2_with_registers"})) {
    throw InputError(
        fmt::format("its config.json has the model_type '{}'; only vit, dinov2 and "
                    "dinov2_with_registers are supported",
                    config->model_type));
  }
  if (!is_among(config->activation, {"", "gelu", "gelu_python"})) {
    throw InputError(fmt::format("its config.json has the hidden_act '{}'; only gelu is supported",
                                 config->activation));
  }
}

// Any other may change the features, and leave no trace in the tensors.
void check_timm_arguments(const ModelConfig& config) {
  for (const std::string& name : config.arguments) {
    if (name.ends_with("drop_rate") ||
        is_among(name, {"img_size", "patch_size", "in_chans", "num_classes", "embed_dim", "depth",
                        "num_heads", "mlp_ratio", "init_values", "reg_tokens", "no_embed_class",
                        "global_pool", "dynamic_img_size", "drop_path_rate"}))
      continue;
    throw InputError(
        fmt::format("its config.json has '{}' among its model_args, which is not supported", name));
  }
}

const NamedTensor& with_axes(const Tensors& tensors, const std::string& name, size_t axes) {
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.shape.size() != axes) {
    throw InputError(fmt::format(
        "it has a ViT's blocks, but no {} with {} axes of floating-point numbers", name, axes));
  }
  return found->second;
}

int checked_size(const NamedTensor& tensor, size_t axis, std::string_view what, int most,
                 int multiple = 1) {
  const int64_t size = tensor.shape[axis];
  if (size >= 1 && size <= most && size % multiple == 0) return static_cast<int>(size);
  throw InputError(
      fmt::format("{} gives {} as the {}, which must be {}from {} to {}", tensor.name, size, what,
                  multiple > 1 ? fmt::format("a multiple of {} ", multiple) : "", multiple, most));
}

// The side of a square grid of so many patches, or 0.
int grid_of(int64_t patches) {
  for (int64_t side = 1; side <= kLargestGrid; ++side) {
    if (side * side == patches) return static_cast<int>(side);
  }
  return 0;
}

}  // namespace

bool ImportedVit::is_in(const Safetensors& file) { return !ranked_encoders(file.tensors).empty(); }

ImportedVit::ImportedVit(Safetensors file, const std::optional<ModelConfig>& config,
                         Console& console)
    : console_(console) {
  const std::vector<FoundVit> encoders = ranked_encoders(file.tensors);
  const std::string& prefix = encoders.front().prefix;
  is_of_transformers_ = encoders.front().is_of_transformers;
  if (is_of_transformers_) check_transformers_config(config);
  if (config && (is_of_transformers_ || config->is_timms)) config_ = config;
  if (config_ && !config_->is_square)
    throw InputError("its config.json is for images that are not square, which is not supported");
  if (config_ && config_->is_timms) check_timm_arguments(*config_);
  if (config_ && config_->no_embed_class)
    positions_ = *config_->no_embed_class ? Positions::kPatches : Positions::kAll;
  for (const Positions each : {Positions::kAll, Positions::kPatches}) {
    if (file.metadata["positions"] == name_of(each, kPositionsNames)) positions_ = each;
  }
  if (encoders.size() > 1) {
    console.warn(fmt::format("the file holds {} encoders; using the one under '{}'",
                             encoders.size(), prefix));
  }
  for (const std::string& name : file.unread) file.tensors[name].name = name;
  std::vector<NamedTensor> outside;
  for (auto& [name, tensor] : file.tensors) {
    const bool is_of_another = std::ranges::any_of(encoders, [&](const FoundVit& other) {
      return other.prefix != prefix && !prefix.starts_with(other.prefix) &&
             name.starts_with(other.prefix);
    });
    if (is_of_another) continue;
    if (!name.starts_with(prefix)) {
      outside.push_back(std::move(tensor));
      continue;
    }
    const std::string own = name.substr(prefix.size());
    tensors_[is_of_transformers_ ? timm_name(own) : own] = std::move(tensor);
  }
  const int64_t channels = with_axes(tensors_, "patch_embed.proj.weight", 4).shape[1];
  for (const NamedTensor& tensor : outside) {
    if (changes_pixels(tensor, channels)) upstream_.push_back(tensor.name);
  }
  if (is_of_transformers_) join_qkv();
  if (tensors_.contains("register_tokens")) fold_class_position();
}

// Parts that do not fit together stay as they are, and are reported by name.
void ImportedVit::join_qkv() {
  for (int block = 0; block < kMostBlocks; ++block) {
    for (const char* kind : {"weight", "bias"}) {
      const auto name = [&](const char* part) {
        return fmt::format("blocks.{}.attn.{}.{}", block, part, kind);
      };
      const std::array parts{name("query"), name("key"), name("value")};
      const auto fits = [&](const std::string& part) {
        return tensors_.contains(part) && !tensors_[part].values.empty() &&
               !tensors_[part].shape.empty() && tensors_[part].shape == tensors_[parts[0]].shape;
      };
      if (!std::ranges::all_of(parts, fits)) continue;
      NamedTensor joined{tensors_[parts[0]].name + " with its key and value",
                         tensors_[parts[0]].shape};
      joined.shape[0] *= 3;
      for (const std::string& part : parts) {
        std::ranges::copy(tensors_[part].values, std::back_inserter(joined.values));
        tensors_.erase(part);
      }
      tensors_[name("qkv")] = std::move(joined);
    }
  }
}

// DINOv2 gives the class token a position and the registers none. timm adds that position to the
// token, and keeps only the patches'.
void ImportedVit::fold_class_position() {
  positions_ = Positions::kPatches;
  tensors_["reg_token"] = std::move(tensors_.extract("register_tokens").mapped());
  const size_t width = with_axes(tensors_, "cls_token", 3).values.size();
  if (with_axes(tensors_, "pos_embed", 3).values.size() <= width) return;
  NamedTensor& positions = tensors_["pos_embed"];
  if (std::cmp_not_equal(positions.shape[2], width)) return;
  std::vector<float>& token = tensors_["cls_token"].values;
  for (size_t i = 0; i < width; ++i) token[i] += positions.values[i];
  positions.values.erase(positions.values.begin(), positions.values.begin() + std::ssize(token));
  --positions.shape[1];
}

Positions ImportedVit::find_positions(const NamedTensor& table, int prefix_tokens) const {
  if (grid_of(table.shape[1]) == 0) return Positions::kAll;
  if (positions_) return *positions_;
  if (grid_of(table.shape[1] - prefix_tokens) == 0) {
    // A grid of 14 x 16 and a class token have as many positions as a grid of 15 x 15.
    if (prefix_tokens == 1 && !config_) {
      console_.warn(
          fmt::format("{0} is read as a grid of {1} x {1} patches, with no position for the class "
                      "token. If the "
                      "model was made for images that are not square, the features are wrong",
                      table.name, grid_of(table.shape[1])));
    }
    return Positions::kPatches;
  }
  throw InputError(fmt::format(
      "{} has {} positions, which are a square grid both with and without the class and register "
      "tokens. Say which, with the metadata positions = all or patches",
      table.name, table.shape[1]));
}

Architecture ImportedVit::architecture() const {
  const NamedTensor& patches = with_axes(tensors_, "patch_embed.proj.weight", 4);
  Architecture model{.channels = checked_size(patches, 1, "number of channels", kMaxChannels),
                     .width = checked_size(patches, 0, "width", kWidestLayerNorm, kChannelMultiple),
                     .head = {.kind = Head::kLinear, .layers = 1}};
  model.head.hidden = model.width;
  model.set_name(std::ranges::min(kVitSizes, {}, [&](const VitSize& size) {
                   return std::abs(size.width - model.width);
                 }).name);

  VitConfig& vit = model.vit;
  vit.patch_size = checked_size(patches, 2, "patch size", kLargestPatch);
  vit.mlp_dim = checked_size(with_axes(tensors_, "blocks.0.mlp.fc1.weight", 2), 0,
                             "MLP's dimension", kWidestMlp, kChannelMultiple);
  for (int block = 0; block < kMostBlocks; ++block) {
    if (block == 0 || tensors_.contains(fmt::format("blocks.{}.norm1.weight", block)))
      vit.depth = block + 1;
  }
  if (tensors_.contains("blocks.0.ls1.gamma")) vit.layer_scale = kUsualLayerScale;
  if (tensors_.contains("fc_norm.weight")) vit.pool = Pooling::kAverage;
  if (tensors_.contains("reg_token")) {
    vit.registers =
        checked_size(with_axes(tensors_, "reg_token", 3), 1, "number of registers", kMostRegisters);
  }
  const NamedTensor& positions = with_axes(tensors_, "pos_embed", 3);
  vit.positions = find_positions(positions, vit.prefix_tokens());
  vit.position_grid =
      grid_of(positions.shape[1] - (vit.positions == Positions::kAll ? vit.prefix_tokens() : 0));
  if (vit.position_grid == 0) {
    throw InputError(fmt::format(
        "{} has {} positions, which are not a square grid of patches, with or without "
        "its {}",
        positions.name, positions.shape[1], counted(vit.prefix_tokens(), "other token")));
  }
  apply_config(model);
  return model;
}

void ImportedVit::apply_config(Architecture& architecture) const {
  if (!config_) return;
  VitConfig& vit = architecture.vit;
  vit.heads = config_->heads;
  if (is_of_transformers_) {
    // What a config leaves out has the default of transformers' class for it.
    const bool is_plain = config_->model_type == "vit";
    if (vit.heads == 0) vit.heads = 12;
    vit.epsilon = config_->epsilon != 0 ? config_->epsilon : (is_plain ? 1e-12 : 1e-6);
    if (config_->model_type != "dinov2_with_registers")
      vit.position_resize = PositionResize::kBicubic;
    const auto contradicts = [](int said, int found) { return said != 0 && said != found; };
    if (contradicts(config_->width, architecture.width) || contradicts(config_->depth, vit.depth)) {
      throw InputError(fmt::format(
          "it has {} of width {}, but the config.json beside it describes {} of width {}",
          counted(vit.depth, "block"), architecture.width, config_->depth, config_->width));
    }
    if (vit.epsilon < 1e-30 || vit.epsilon > 1)
      throw InputError(fmt::format("its config.json has a layer_norm_eps of {}", vit.epsilon));
  } else {
    if (!is_among(config_->pool, {"", name_of(vit.pool, kPoolingNames)})) {
      throw InputError(
          fmt::format("its config.json has the global_pool '{}'; only token, and avg with an "
                      "fc_norm, are supported",
                      config_->pool));
    }
    // timm's four usual sizes all have heads of 64 channels.
    const auto size = std::ranges::find(kVitSizes, architecture.width, &VitSize::width);
    if (vit.heads == 0 && size != kVitSizes.end() && config_->architecture.starts_with(size->name))
      vit.heads = architecture.width / kUsualHeadSize;
  }
  if (vit.heads != 0) vit.check_heads(architecture.width, "its config.json's count of heads");
}

Weights ImportedVit::weights(const Architecture& architecture, bool with_head) const {
  const ParameterStore store = parameters_of(architecture);
  std::vector<std::string> unexpected = upstream_;
  for (const auto& [name, tensor] : tensors_) {
    const std::string_view module = module_of(name);
    // Features are the encoder's output, which comes before transformers' pooler.
    const bool is_unused = names_head(module) || is_among(module, {"mask_token", "pooler"});
    const bool is_bookkeeping = tensor.values.empty() && module == name;
    if (store.find(name) == nullptr && !is_unused && !is_bookkeeping)
      unexpected.push_back(tensor.name);
  }
  return checked_weights(tensors_, std::move(unexpected), architecture, with_head);
}

}  // namespace simclr
