#include "app/nn/vit_embedding.h"

#include <cmath>

namespace simclr {
namespace {

ParamSpec token_table(std::string name, int count, int width, double stddev) {
  return {.name = std::move(name),
          .torch_shape = {1, count, width},
          .init = {Init::kNormal, stddev},
          .layout = TensorLayout::kVector,
          .is_embedding = true};
}

// MoCo v3's are zeros for the other tokens, and for a patch the sines and the cosines of its row,
// and then those of its column.
ParamSpec position_table(int width, const VitConfig& config) {
  const int grid = config.position_grid;
  const int prefix = config.positions == Positions::kAll ? config.prefix_tokens() : 0;
  ParamSpec table = token_table("pos_embed", prefix + grid * grid, width, 0.02);
  if (!config.freezes_embedding) return table;
  table.is_fixed = true;
  table.formula = [=](int64_t index) {
    const int64_t patch = index / width - prefix;
    if (patch < 0) return 0.0F;
    const int64_t waves = width / 4;
    const int64_t quarter = index % width / waves;
    const int64_t place = quarter < 2 ? patch / grid : patch % grid;
    const double angle = place * std::pow(1e4, -static_cast<double>(index % waves) / waves);
    return static_cast<float>(quarter % 2 == 0 ? std::sin(angle) : std::cos(angle));
  };
  return table;
}

// In PyTorch it is a convolution whose stride is its size, and it starts as one. MoCo v3's has
// Xavier's bound.
LinearLayer patch_projection(ParameterStore& store, int channels, int width,
                             const VitConfig& config) {
  const int side = config.patch_size;
  const int inputs = channels * side * side;
  const bool fixed = config.freezes_embedding;
  const Init init{Init::kUniform,
                  fixed ? std::sqrt(6.0 / (inputs + width)) : 1 / std::sqrt(inputs)};
  return {store,
          {.name = "patch_embed.proj.weight",
           .torch_shape = {width, channels, side, side},
           .init = init,
           .decay = true,
           .layout = TensorLayout::kMatrix,
           .is_fixed = fixed},
          {.name = "patch_embed.proj.bias",
           .torch_shape = {width},
           .init = fixed ? Init{} : init,
           .is_fixed = fixed}};
}

}  // namespace

VitEmbedding::VitEmbedding(ParameterStore& store, int channels, int width, const VitConfig& config)
    : config_(config),
      channels_(channels),
      width_(width),
      class_token_(store.add(token_table("cls_token", 1, width, 1e-6))),
      registers_(config.registers == 0
                     ? Slice{}
                     : store.add(token_table("reg_token", config.registers, width, 1e-6))),
      positions_(store.add(position_table(width, config))),
      projection_(patch_projection(store, channels, width, config)) {}

Shape VitEmbedding::output_shape(int views, int view_size) const {
  const int grid = view_size / config_.patch_size;
  return {views, config_.prefix_tokens() + grid * grid, 1, width_};
}

Tensor VitEmbedding::plan(Memory& memory, const Tensor& views, const Tensor& scratch) {
  const int count = views.shape.n;
  const int grid = views.shape.h / config_.patch_size;
  views_ = views;
  patches_ = memory.tensor(Use::kActivations, {count, grid * grid, 1, projection_.inputs()});
  projected_ = scratch.reshaped({count, grid * grid, 1, width_});
  tokens_ = memory.tensor(Use::kActivations, output_shape(count, views.shape.h), DType::kF32);
  if (grid != config_.position_grid)
    resizer_.emplace(memory, config_.position_resize, config_.position_grid, grid, width_);
  return tokens_;
}

TokenTables<float> VitEmbedding::tables(std::span<float> flat) const {
  const std::span<float> positions = positions_.of(flat);
  const size_t prefix = config_.positions == Positions::kAll ? config_.prefix_tokens() * width_ : 0;
  return {class_token_.of(flat), registers_.of(flat), positions.first(prefix),
          positions.subspan(prefix)};
}

void VitEmbedding::forward(const Context& context) const {
  Backend& backend = context.backend;
  backend.run(
      Patchify{context.used(views_), channels_, config_.patch_size, context.used(patches_)});
  projection_.forward(context, {.x = patches_, .y = projected_});
  const auto [class_token, registers, prefix, learned] = tables(context.parameters.trained);
  if (resizer_) resizer_->forward(backend, learned);
  backend.run(
      EmbedTokens{context.used(projected_),
                  {class_token, registers, prefix, resizer_ ? resizer_->resized() : learned},
                  context.used(tokens_)});
}

void VitEmbedding::backward(const Context& context, const Tensor& tokens_gradient) const {
  TokenTables<float> gradients = tables(context.parameters.gradients);
  const std::span<float> learned = gradients.patch_positions;
  if (resizer_) gradients.patch_positions = resizer_->resized();
  context.backend.run(
      EmbedTokensBackward{context.used(tokens_gradient), context.used(projected_), gradients});
  if (resizer_) resizer_->backward(context.backend, learned);
  projection_.weight_gradient(context, patches_, projected_);
}

}  // namespace simclr
