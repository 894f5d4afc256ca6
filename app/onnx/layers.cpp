#include "app/onnx/layers.h"

#include <fmt/format.h>

#include <numbers>

#include "io/util/input_error.h"

namespace simclr {

OnnxLayers::OnnxLayers(const Architecture& architecture, Weights weights)
    : weights_(std::move(weights)) {
  const Network network(architecture);
  network.encoder->fold(weights_);
  network.head.fold(weights_);
  store_ = network.store;
}

NamedTensor OnnxLayers::tensor(const std::string& name) const {
  const Parameter* found = store_.find(name);
  if (found == nullptr) throw std::logic_error("the network has no tensor " + name);
  NamedTensor result = found->to_torch(found->buffer_in(weights_));
  if (!all_finite(result)) {
    throw InputError(fmt::format(
        "{} is not finite, or not after batch norm's scale; export other weights", name));
  }
  return result;
}

OnnxGraph::Value OnnxLayers::bias_of(const std::string& module, const std::string& bias) {
  NamedTensor renamed = tensor(bias);
  renamed.name = module + ".bias";
  return constant(renamed);
}

OnnxGraph::Value OnnxLayers::conv(const Value& x, const std::string& module,
                                  const std::string& bias, int64_t stride, int64_t padding) {
  const NamedTensor weight = tensor(module + ".weight");
  return node("Conv", {x, constant(weight), bias_of(module, bias)},
              {{"kernel_shape", Integers(2, weight.shape[2])},
               {"strides", Integers(2, stride)},
               {"pads", Integers(4, padding)}});
}

// Gemm takes no tokens, and MatMul no transposed matrix.
OnnxGraph::Value OnnxLayers::linear(const Value& x, const std::string& module,
                                    const std::string& bias) {
  const NamedTensor weight = tensor(module + ".weight");
  const int64_t outputs = weight.shape[0];
  const int64_t inputs = weight.shape[1];
  NamedTensor transposed{weight.name + ".T", {inputs, outputs}, weight.values};
  for (int64_t out = 0; out < outputs; ++out) {
    for (int64_t in = 0; in < inputs; ++in)
      transposed.values[in * outputs + out] = weight.values[out * inputs + in];
  }
  const Value product = node("MatMul", {x, constant(transposed)});
  return bias.empty() ? product : node("Add", {product, bias_of(module, bias)});
}

// Gelu is an operator only from opset 20 on. Runtimes know this order of nodes, and fuse them.
OnnxGraph::Value OnnxLayers::gelu(const Value& x) {
  const Value erf = node("Erf", {node("Div", {x, scalar(std::numbers::sqrt2_v<float>)})});
  return node("Mul", {node("Mul", {x, node("Add", {erf, scalar(1)})}), scalar(0.5)});
}

}  // namespace simclr
