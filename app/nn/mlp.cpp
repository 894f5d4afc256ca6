#include "app/nn/mlp.h"

#include <fmt/format.h>

namespace simclr {

// Several modules are numbered as in an nn.Sequential, where each activation takes a number too.
// DINO's GELU head starts as a ViT's layers do.
Mlp::Mlp(ParameterStore& store, const std::string& name, int inputs, const HeadConfig& config)
    : ends_in_relu_(config.kind == Head::kLinearRelu) {
  const bool has_gelu = config.style.activation == HeadActivation::kBiasGelu;
  int modules = 0;
  const auto child = [&](int offset) { return fmt::format("{}.{}", name, modules + offset); };
  for (int layer = 1; config.kind == Head::kMlp && layer < config.layers; ++layer) {
    if (has_gelu) {
      gelu_layers_.push_back({LinearLayer(store, child(0), config.hidden, inputs)});
    } else {
      const ConvBn linear(store, linear_weight(child(0), config.hidden, inputs), child(1));
      relu_layers_.emplace_back(std::vector{linear}, ConvBlock::Ending::kRelu);
    }
    modules += has_gelu ? 2 : 3;
    inputs = config.hidden;
  }
  const std::string last = modules == 0 ? name : child(0);
  ParamSpec weight = linear_weight(last, config.outputs, inputs);
  ParamSpec bias = linear_bias(last, config.outputs, inputs);
  if (has_gelu) {
    weight.init = kTransformerInit;
    bias.init = {};
  }
  weights_ = store.add(weight);
  if (config.style.ending == HeadEnding::kBias) bias_ = store.add(bias);
  if (config.style.ending == HeadEnding::kNorm)
    norm_.emplace(store, modules == 0 ? name + ".norm" : child(1), config.outputs);
}

Tensor Mlp::plan(Memory& memory, const Tensor& input, Mode mode) {
  const auto activation = [&](int channels) {
    return memory.tensor(Use::kActivations, {input.shape.n, 1, 1, channels});
  };
  last_input_ = input;
  for (ConvBlock& layer : relu_layers_) {
    last_input_ = layer.plan(memory, last_input_, mode,
                             [&](ConvBlock::Role, Shape shape) { return activation(shape.c); });
  }
  for (GeluLayer& layer : gelu_layers_) {
    layer.x = last_input_;
    if (has_backward(mode)) layer.raw = activation(layer.linear.outputs());
    last_input_ = layer.out = activation(layer.linear.outputs());
  }
  projection_ = memory.tensor(Use::kActivations, {input.shape.n, 1, 1, width()}, DType::kF32);
  if (norm_) norm_->plan(memory, projection_, mode);
  if (!bias_) zero_bias_ = uploaded(memory, std::vector<float>(width()));
  if (!has_backward(mode)) return projection_;

  projection_gradient_ = activation(width());
  if (!gelu_layers_.empty()) gelu_again_ = activation(last_input_.shape.c);
  if (!bias_) unused_gradient_ = memory.array<float>(Use::kActivations, width());
  return projection_;
}

void Mlp::forward(const Context& context) const {
  for (const ConvBlock& layer : relu_layers_) layer.forward(context);
  for (const GeluLayer& layer : gelu_layers_)
    layer.linear.forward(context, {.x = layer.x, .y = layer.raw, .gelu = layer.out});
  context.backend.run(Gemm{GemmLayout::kNT, context.used(last_input_), weight_matrix(context),
                           context.used(projection_)});
  if (norm_) norm_->forward(context);
}

void Mlp::embed(const Context& context, const Embeddings& rows) const {
  std::span<const float> bias = bias_ ? bias_->of(context.parameters.trained) : zero_bias_;
  if (norm_ && !norm_->folded_bias(context).empty()) bias = norm_->folded_bias(context);
  const Tensor projection = context.used(projection_);
  if (rows.inverse_norms.empty())
    return context.backend.run(BiasAdd{projection, bias, rows.values});
  context.backend.run(
      L2Normalize{projection, bias, ends_in_relu_, rows.values, rows.inverse_norms});
}

void Mlp::embed_backward(const Context& context, const Embeddings& rows) const {
  const std::span<float> bias_gradient =
      bias_ ? bias_->of(context.parameters.gradients) : unused_gradient_;
  const Tensor gradient = context.used(projection_gradient_);
  if (rows.inverse_norms.empty())
    return context.backend.run(BiasAddBackward{rows.gradients, gradient, bias_gradient});
  context.backend.run(L2NormalizeBackward{rows.values, rows.inverse_norms, rows.gradients,
                                          ends_in_relu_, gradient, bias_gradient});
}

void Mlp::backward(const Context& context, const GradientsReady& /*ready*/) const {
  const Tensor x = context.used(last_input_);
  const Tensor dy = context.used(projection_gradient_);
  if (norm_) norm_->backward(context, dy);
  const Tensor weight_gradient{weights_.of(context.parameters.gradients).data(), DType::kF32,
                               weights_.shape};
  context.backend.run(Gemm{GemmLayout::kTN, dy, x, weight_gradient});
  if (!relu_layers_.empty()) return relu_layers_backward(context);
  if (!gelu_layers_.empty()) return gelu_layers_backward(context);
  context.backend.run(Gemm{GemmLayout::kNN, dy, weight_matrix(context), x});
}

void Mlp::relu_layers_backward(const Context& context) const {
  // As a 1x1 convolution, for its ReLU-backward epilogue.
  const Tensor x = context.used(last_input_);
  context.backend.run(ConvInputGradient{.shape = {x.shape, width()},
                                        .dy = context.used(projection_gradient_),
                                        .weights = weight_matrix(context),
                                        .relu_backward = relu_layers_.back().relu_backward(context),
                                        .dx = x});
  Backlog at_once(context, false);
  for (size_t i = relu_layers_.size(); i-- > 0;) {
    const ConvBlock& layer = relu_layers_[i];
    layer.backward(context, at_once);
    layer.input_gradient(context,
                         i > 0 ? relu_layers_[i - 1].relu_backward(context) : ReluBackward{},
                         layer.input());
  }
}

void Mlp::gelu_layers_backward(const Context& context) const {
  context.backend.run(LinearInputGradient{.dy = context.used(projection_gradient_),
                                          .weights = weight_matrix(context),
                                          .gelu_input = context.used(gelu_layers_.back().raw),
                                          .gelu_output = context.used(gelu_again_),
                                          .dx = context.used(last_input_)});
  for (size_t i = gelu_layers_.size(); i-- > 0;) {
    const GeluLayer& layer = gelu_layers_[i];
    layer.linear.weight_gradient(context, layer.x, layer.out);
    layer.linear.input_gradient(context, {.dy = layer.out,
                                          .gelu_input = i > 0 ? gelu_layers_[i - 1].raw : Tensor{},
                                          .gelu_output = i > 0 ? gelu_again_ : Tensor{},
                                          .dx = layer.x});
  }
}

void Mlp::fold(Weights& weights) const {
  for (const ConvBlock& layer : relu_layers_) layer.fold(weights);
  if (norm_) norm_->fold(weights_, weights);
}

}  // namespace simclr
