#include <fmt/format.h>

#include "app/onnx/modules.h"

namespace simclr {
namespace {

OnnxGraph::Value add_resnet_block(OnnxLayers& graph, const OnnxGraph::Value& x,
                                  const std::string& name, int stride) {
  graph.begin_scope(name);
  const auto conv_bn = [&](const OnnxGraph::Value& in, int number, int step, int padding) {
    return graph.conv(in, fmt::format("{}.conv{}", name, number),
                      fmt::format("{}.bn{}.bias", name, number), step, padding);
  };
  OnnxGraph::Value y;
  if (graph.has(name + ".conv3.weight")) {
    y = graph.relu(conv_bn(x, 1, 1, 0));
    y = graph.relu(conv_bn(y, 2, stride, 1));
    y = conv_bn(y, 3, 1, 0);
  } else {
    y = graph.relu(conv_bn(x, 1, stride, 1));
    y = conv_bn(y, 2, 1, 1);
  }
  const OnnxGraph::Value skip =
      graph.has(name + ".downsample.0.weight")
          ? graph.conv(x, name + ".downsample.0", name + ".downsample.1.bias", stride, 0)
          : x;
  return graph.relu(graph.node("Add", {y, skip}));
}

}  // namespace

OnnxGraph::Value add_resnet(OnnxLayers& graph, const OnnxGraph::Value& images, Stem stem) {
  using Integers = OnnxGraph::Integers;
  const bool pools = stem != Stem::kCifar;
  graph.begin_scope("stem");
  OnnxGraph::Value x =
      graph.relu(graph.conv(images, "conv1", "bn1.bias", pools ? 2 : 1, pools ? 3 : 1));
  if (pools) {
    x = graph.node("MaxPool", {x},
                   {{"kernel_shape", Integers{3, 3}},
                    {"strides", Integers{2, 2}},
                    {"pads", Integers{1, 1, 1, 1}}});
  }
  for (int stage = 1; stage <= 4; ++stage) {
    const auto block = [&](int i) { return fmt::format("layer{}.{}", stage, i); };
    for (int i = 0; graph.has(block(i) + ".conv1.weight"); ++i)
      x = add_resnet_block(graph, x, block(i), stage > 1 && i == 0 ? 2 : 1);
  }
  graph.begin_scope("pool");
  return graph.node("Flatten", {graph.node("GlobalAveragePool", {x})});
}

}  // namespace simclr
