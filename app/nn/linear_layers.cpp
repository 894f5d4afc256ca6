#include "app/nn/linear_layers.h"

namespace simclr {

LinearLayer::LinearLayer(ParameterStore& store, const std::string& name, int outputs, int inputs)
    : LinearLayer(store, {name + ".weight", {outputs, inputs}, kTransformerInit, true},
                  {name + ".bias", {outputs}}) {}

LinearLayer::LinearLayer(ParameterStore& store, ParamSpec weight, ParamSpec bias)
    : weights_(store.add(std::move(weight))), bias_(store.add(std::move(bias))) {}

void LinearLayer::forward(const Context& context, Linear op) const {
  for (Tensor* tensor : {&op.x, &op.y, &op.gelu, &op.residual, &op.sum})
    *tensor = context.used(*tensor);
  op.weights = context.parameters.operand(weights_);
  op.bias = bias_.of(context.parameters.trained);
  context.backend.run(op);
}

void LinearLayer::input_gradient(const Context& context, LinearInputGradient op) const {
  for (Tensor* tensor : {&op.dy, &op.gelu_input, &op.gelu_output, &op.dx})
    *tensor = context.used(*tensor);
  op.weights = context.parameters.operand(weights_);
  context.backend.run(op);
}

void LinearLayer::weight_gradient(const Context& context, const Tensor& x, const Tensor& dy) const {
  const std::span<float> gradients = context.parameters.gradients;
  context.backend.run(LinearWeightGradient{context.used(x), context.used(dy),
                                           weights_.of(gradients), bias_.of(gradients)});
}

LayerNormLayer::LayerNormLayer(ParameterStore& store, const std::string& name, int width,
                               double epsilon)
    : weight_(store.add({name + ".weight", {width}, {Init::kConstant, 1}})),
      bias_(store.add({name + ".bias", {width}})),
      epsilon_(static_cast<float>(epsilon)) {}

void LayerNormLayer::plan(Memory& memory, const Tensor& x) {
  x_ = x;
  statistics_ = memory.array<RowStatistics>(Use::kActivations, x.shape.pixels());
}

void LayerNormLayer::forward(const Context& context, const Tensor& y) const {
  const std::span<const float> trained = context.parameters.trained;
  context.backend.run(LayerNorm{context.used(x_), weight_.of(trained), bias_.of(trained), epsilon_,
                                context.used(y), statistics(context)});
}

void LayerNormLayer::backward(const Context& context, const Tensor& dy, const Tensor& skip,
                              const Tensor& dx) const {
  const std::span<float> gradients = context.parameters.gradients;
  context.backend.run(LayerNormBackward{context.used(x_), weight_.of(context.parameters.trained),
                                        statistics(context), context.used(dy), context.used(skip),
                                        context.used(dx), weight_.of(gradients),
                                        bias_.of(gradients)});
}

}  // namespace simclr
