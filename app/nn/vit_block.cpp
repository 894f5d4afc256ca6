#include "app/nn/vit_block.h"

#include <algorithm>

namespace simclr {
namespace {

constexpr TokenRange kClassToken{0, 1};

std::optional<Slice> add_layer_scale(ParameterStore& store, const std::string& name, int width,
                                     const VitConfig& config) {
  if (config.layer_scale == 0) return std::nullopt;
  return store.add({name + ".gamma", {width}, {Init::kConstant, config.layer_scale}});
}

BranchScales scales_of(const Context& context, const std::optional<Slice>& layer_scale,
                       std::span<const float> drop) {
  return {layer_scale ? layer_scale->of(context.parameters.trained) : std::span<float>(), drop};
}

Shape with_channels(Shape shape, int channels) { return {shape.n, shape.h, 1, channels}; }

}  // namespace

VitBlock::VitBlock(ParameterStore& store, const std::string& name, int width,
                   const VitConfig& config, bool only_class_token)
    : heads_(config.heads),
      mlp_dim_(config.mlp_dim),
      only_class_token_(only_class_token),
      norm1_(store, name + ".norm1", width, config.epsilon),
      qkv_(store, name + ".attn.qkv", 3 * width, width),
      projection_(store, name + ".attn.proj", width, width),
      scale1_(add_layer_scale(store, name + ".ls1", width, config)),
      norm2_(store, name + ".norm2", width, config.epsilon),
      fc1_(store, name + ".mlp.fc1", mlp_dim_, width),
      fc2_(store, name + ".mlp.fc2", width, mlp_dim_),
      scale2_(add_layer_scale(store, name + ".ls2", width, config)) {}

VitBlock::Saved VitBlock::allocate_saved(Memory& memory, Shape tokens, Mode mode) const {
  const auto tensor = [&](Shape shape, bool needed = true) {
    return needed ? memory.tensor(Use::kActivations, shape) : Tensor{};
  };
  const bool trains = mode != Mode::kInference;
  const Shape kept = output_shape(tokens);
  Saved saved{.normed1 = tensor(tokens),
              .qkv = tensor(with_channels(tokens, 3 * tokens.c)),
              .attended = tensor(tokens),
              .log_sums = memory.array<float>(Use::kActivations, tokens.pixels() * heads_),
              .attention_branch = tensor(kept, trains && scale1_),
              .middle = memory.tensor(Use::kActivations, kept, DType::kF32),
              .hidden = tensor(with_channels(kept, mlp_dim_), trains),
              .mlp_branch = tensor(kept, trains && scale2_)};
  saved.normed2 = trains ? tensor(kept) : saved.normed1;
  return saved;
}

VitBlock::Scratch VitBlock::allocate_scratch(Memory& memory, Shape tokens, Mode mode) const {
  const auto tensor = [&](int channels) {
    return memory.tensor(Use::kActivations, with_channels(tokens, channels));
  };
  if (mode == Mode::kInference) return {tensor(mlp_dim_)};
  return {tensor(mlp_dim_), tensor(tokens.c), tensor(std::max(mlp_dim_, 3 * tokens.c)),
          tensor(tokens.c)};
}

void VitBlock::plan(Memory& memory, const Tensor& x, const Tensor& out, const Saved& saved,
                    const Scratch& scratch) {
  x_ = kept_x_ = x;
  out_ = out;
  saved_ = saved;
  scratch_ = scratch;
  kept_attended_ = saved.attended;
  if (only_class_token_) {
    kept_x_ = memory.tensor(Use::kActivations, out.shape, DType::kF32);
    kept_attended_ = memory.tensor(Use::kActivations, out.shape);
    for (Tensor* tensor :
         {&saved_.attention_branch, &saved_.middle, &saved_.normed2, &saved_.hidden,
          &saved_.mlp_branch, &scratch_.gelu, &scratch_.branch_gradient}) {
      tensor->shape.h = 1;
    }
  }
  norm1_.plan(memory, x_);
  norm2_.plan(memory, saved_.middle);
}

void VitBlock::run(const Context& context, const Drops& drops, bool again) const {
  Backend& backend = context.backend;
  norm1_.forward(context, saved_.normed1);
  qkv_.forward(context, {.x = saved_.normed1, .y = saved_.qkv});
  backend.run(Attention{attention_shape(context), context.used(saved_.qkv),
                        context.used(saved_.attended), log_sums(context)});
  if (only_class_token_) {
    backend.run(PoolTokens{context.used(x_), kClassToken, context.used(kept_x_)});
    backend.run(
        PoolTokens{context.used(saved_.attended), kClassToken, context.used(kept_attended_)});
  }
  projection_.forward(context, {.x = kept_attended_,
                                .y = saved_.attention_branch,
                                .residual = kept_x_,
                                .scales = scales_of(context, scale1_, drops[0]),
                                .sum = saved_.middle});

  norm2_.forward(context, saved_.normed2);
  const bool needs_fc2 = !again || scale2_;
  fc1_.forward(
      context,
      {.x = saved_.normed2, .y = saved_.hidden, .gelu = needs_fc2 ? scratch_.gelu : Tensor{}});
  if (!needs_fc2) return;
  if (again) return fc2_.forward(context, {.x = scratch_.gelu, .y = saved_.mlp_branch});
  fc2_.forward(context, {.x = scratch_.gelu,
                         .y = saved_.mlp_branch,
                         .residual = saved_.middle,
                         .scales = scales_of(context, scale2_, drops[1]),
                         .sum = out_});
}

Tensor VitBlock::branch_backward(const Context& context, const std::optional<Slice>& layer_scale,
                                 std::span<const float> drop, const Tensor& branch,
                                 const Tensor& stream_gradient) const {
  if (!layer_scale && drop.empty() && scratch_.branch_gradient.type == DType::kF32)
    return stream_gradient;
  context.backend.run(BranchBackward{
      context.used(stream_gradient), scales_of(context, layer_scale, drop), context.used(branch),
      context.used(scratch_.branch_gradient),
      layer_scale ? layer_scale->of(context.parameters.gradients) : std::span<float>()});
  return scratch_.branch_gradient;
}

void VitBlock::backward(const Context& context, const Drops& drops, const Tensor& out_gradient,
                        const Tensor& x_gradient) const {
  Backend& backend = context.backend;
  const Tensor& normed_gradient = scratch_.normed_gradient;
  const Tensor kept_gradient = normed_gradient.reshaped(out_.shape);

  Tensor dy = branch_backward(context, scale2_, drops[1], saved_.mlp_branch, out_gradient);
  const Tensor hidden_gradient = scratch_.wide_gradient.reshaped(saved_.hidden.shape);
  fc2_.input_gradient(
      context,
      {.dy = dy, .gelu_input = saved_.hidden, .gelu_output = scratch_.gelu, .dx = hidden_gradient});
  fc2_.weight_gradient(context, scratch_.gelu, dy);
  fc1_.weight_gradient(context, saved_.normed2, hidden_gradient);
  fc1_.input_gradient(context, {.dy = hidden_gradient, .dx = kept_gradient});
  norm2_.backward(context, kept_gradient, out_gradient, out_gradient);

  dy = branch_backward(context, scale1_, drops[0], saved_.attention_branch, out_gradient);
  projection_.weight_gradient(context, kept_attended_, dy);
  projection_.input_gradient(
      context, {.dy = dy, .dx = only_class_token_ ? kept_attended_ : normed_gradient});
  if (only_class_token_) {
    backend.run(PoolTokensBackward{context.used(kept_attended_), kClassToken,
                                   context.used(normed_gradient)});
    backend.run(
        PoolTokensBackward{context.used(out_gradient), kClassToken, context.used(x_gradient)});
  }
  const Tensor qkv_gradient = scratch_.wide_gradient.reshaped(saved_.qkv.shape);
  backend.run(AttentionBackward{attention_shape(context), context.used(saved_.qkv),
                                context.used(saved_.attended), log_sums(context),
                                context.used(normed_gradient), context.used(qkv_gradient)});
  qkv_.weight_gradient(context, saved_.normed1, qkv_gradient);
  qkv_.input_gradient(context, {.dy = qkv_gradient, .dx = normed_gradient});
  norm1_.backward(context, normed_gradient, x_gradient, x_gradient);
}

}  // namespace simclr
