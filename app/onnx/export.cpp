#include "app/onnx/export.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/onnx/modules.h"

namespace simclr {
namespace {

// Of the tensors in the file, which the nodes add little to.
int64_t onnx_tensor_bytes(const TrainedModel& model, bool with_head) {
  Architecture architecture = model.architecture;
  if (architecture.is_vit())
    architecture.vit.position_grid = model.format.size / architecture.vit.patch_size;
  const ParameterStore store = parameters_of(architecture);
  int64_t count = 0;
  for (const Parameter& tensor : store.tensors()) {
    if (tensor.trainable && tensor.part <= (with_head ? Part::kProjector : Part::kEncoder))
      count += element_count(tensor.torch_shape);
  }
  return count * int64_t{sizeof(float)};
}

// It is not folded into the first convolution, whose padding is zero after normalisation.
OnnxGraph::Value add_normalization(OnnxGraph& graph, const OnnxGraph::Value& images,
                                   const ViewFormat& format) {
  const auto per_channel = [&](const char* name, std::span<const double> values) {
    return graph.constant({name, {1, std::ssize(values), 1, 1}, {values.begin(), values.end()}});
  };
  graph.begin_scope("normalize");
  const OnnxGraph::Value centred =
      graph.node("Sub", {images, per_channel("mean", format.mean.values())});
  return graph.node("Div", {centred, per_channel("std", format.stddev.values())});
}

// That of a .safetensors file. The record of the training data is only for our own readers, and
// names that data's files. A reader need not know the default of `resize`.
std::map<std::string, std::string> onnx_metadata(const TrainedModel& model, bool with_head) {
  std::map<std::string, std::string> metadata = metadata_of(model, with_head);
  metadata.erase("format");
  metadata.erase("dataset");
  metadata["resize"] = name_of(model.format.resize, kResizeNames);
  return metadata;
}

}  // namespace

std::string export_onnx(const std::filesystem::path& path, TrainedModel model,
                        const OnnxOptions& options) {
  const Architecture& architecture = model.architecture;
  const bool is_classifier = model.has_head && model.head_is_classifier;
  const bool with_head = options.with_head || is_classifier;
  check_onnx_size(onnx_tensor_bytes(model, with_head));

  OnnxLayers graph(architecture, std::move(model.weights));
  std::vector<std::string> outputs;
  const auto output = [&](const std::string& name, const OnnxGraph::Value& value, int64_t width) {
    graph.output(name, value, {"N", width});
    outputs.push_back(fmt::format("{} [N, {}]", name, width));
  };

  const int64_t channels = architecture.channels;
  const int64_t size = model.format.size;
  const OnnxGraph::Value images =
      graph.input("images", options.dynamic_size ? OnnxGraph::Axes{"N", channels, "H", "W"}
                                                 : OnnxGraph::Axes{"N", channels, size, size});
  const OnnxGraph::Value x = add_normalization(graph, images, model.format);
  const OnnxGraph::Value features = architecture.is_vit()
                                        ? add_vit(graph, x, architecture, model.format.size)
                                        : add_resnet(graph, x, architecture.stem);
  output("features", features, architecture.features());
  if (with_head) {
    const HeadConfig& head = architecture.head;
    const OnnxGraph::Value last = add_head(graph, features, head);
    output(is_classifier ? "logits" : "projections", last, head.outputs);
    if (is_classifier) output("probabilities", graph.node("Softmax", {last}), head.outputs);
  }

  std::string signature = fmt::format(
      "Input: images [N, {}, {}], float32 in 0..1, which the model normalises itself. Output: {}",
      channels, options.dynamic_size ? "H, W" : fmt::format("{0}, {0}", size),
      fmt::join(outputs, ", "));
  graph.write(path, std::string(architecture.name()),
              fmt::format("{}. {}.", architecture.describe(), signature),
              onnx_metadata(model, with_head));
  return signature;
}

}  // namespace simclr
