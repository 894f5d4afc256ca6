#include <fmt/format.h>

#include "app/onnx/modules.h"

namespace simclr {

// The modules are numbered as Mlp numbers them.
OnnxGraph::Value add_head(OnnxLayers& graph, const OnnxGraph::Value& features,
                          const HeadConfig& head) {
  graph.begin_scope("head");
  const bool has_gelu = head.style.activation == HeadActivation::kBiasGelu;
  int modules = 0;
  const auto child = [&](int offset) { return fmt::format("head.{}", modules + offset); };
  OnnxGraph::Value x = features;
  for (int layer = 1; head.kind == Head::kMlp && layer < head.layers; ++layer) {
    x = has_gelu ? graph.gelu(graph.linear(x, child(0)))
                 : graph.relu(graph.linear(x, child(0), child(1) + ".bias"));
    modules += has_gelu ? 2 : 3;
  }
  const std::string last = modules == 0 ? "head" : child(0);
  std::string bias;
  if (head.style.ending == HeadEnding::kBias) bias = last + ".bias";
  // ColumnNorm::fold leaves the bias in the mean's place.
  if (head.style.ending == HeadEnding::kNorm)
    bias = (modules == 0 ? "head.norm" : child(1)) + ".running_mean";
  x = graph.linear(x, last, bias);
  return head.kind == Head::kLinearRelu ? graph.relu(x) : x;
}

}  // namespace simclr
