#pragma once

#include "app/nn/network.h"
#include "io/run/onnx_graph.h"

namespace simclr {

// A graph that also has a network's layers, each added by its module's name in PyTorch. Batch
// norms are folded into the layer before them, as they are for our own inference.
class OnnxLayers : public OnnxGraph {
 public:
  OnnxLayers(const Architecture& architecture, Weights weights);

  bool has(const std::string& name) const { return store_.find(name) != nullptr; }
  // In PyTorch's layout. Throws InputError if it is not finite.
  NamedTensor tensor(const std::string& name) const;
  Value parameter(const std::string& name) { return constant(tensor(name)); }

  // `bias` is the tensor that holds it, which after folding is a batch norm's. Without one, the
  // linear layer has none.
  Value conv(const Value& x, const std::string& module, const std::string& bias, int64_t stride,
             int64_t padding);
  Value linear(const Value& x, const std::string& module, const std::string& bias);
  Value linear(const Value& x, const std::string& module) {
    return linear(x, module, module + ".bias");
  }

  Value relu(const Value& x) { return node("Relu", {x}); }
  Value gelu(const Value& x);

 private:
  Value bias_of(const std::string& module, const std::string& bias);

  ParameterStore store_;
  Weights weights_;
};

}  // namespace simclr
