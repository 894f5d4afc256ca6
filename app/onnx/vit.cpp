// Every shape but the batch size is a constant, and a 0 in Reshape's keeps that.
#include <fmt/format.h>

#include <cmath>

#include "app/nn/position_resizer.h"
#include "app/onnx/modules.h"

namespace simclr {
namespace {

class VitNodes {
 public:
  using Value = OnnxGraph::Value;
  using Integers = OnnxGraph::Integers;

  VitNodes(OnnxLayers& graph, const Architecture& architecture, int image_size)
      : graph_(graph),
        config_(architecture.vit),
        width_(architecture.width),
        grid_(image_size / config_.patch_size),
        prefix_(config_.prefix_tokens()),
        tokens_(prefix_ + grid_ * grid_) {}

  Value forward(const Value& images) {
    Value x = embed(images);
    for (int i = 0; i < config_.depth; ++i) x = block(x, fmt::format("blocks.{}", i));
    graph_.begin_scope("pool");
    if (config_.pool == Pooling::kToken)
      return layer_norm(graph_.node("Flatten", {slice(x, 1, 0, 1)}), "norm");
    x = graph_.node("ReduceMean", {slice(x, 1, prefix_, tokens_)},
                    {{"axes", Integers{1}}, {"keepdims", int64_t{0}}});
    return layer_norm(x, "fc_norm");
  }

 private:
  // The class token and the registers are added to rows of zeros, which needs no batch size.
  Value embed(const Value& images) {
    graph_.begin_scope("patch_embed");
    Value x =
        graph_.conv(images, "patch_embed.proj", "patch_embed.proj.bias", config_.patch_size, 0);
    x = transpose(reshape(x, {0, width_, tokens_ - prefix_}), {0, 2, 1});
    x = graph_.node("Pad", {x, graph_.integers({0, prefix_, 0, 0, 0, 0})});
    return graph_.node("Add", {x, graph_.constant(tokens_and_positions())});
  }

  NamedTensor tokens_and_positions() const {
    std::vector<float> table = graph_.tensor("cls_token").values;
    const auto append = [&](std::span<const float> rows) {
      table.insert(table.end(), rows.begin(), rows.end());
    };
    if (config_.registers > 0) append(graph_.tensor("reg_token").values);
    const std::vector<float> positions = graph_.tensor("pos_embed").values;
    const size_t placed = config_.positions == Positions::kAll ? table.size() : 0;
    for (size_t i = 0; i < placed; ++i) table[i] += positions[i];
    append(resized_positions(config_.position_resize, std::span(positions).subspan(placed),
                             config_.position_grid, grid_));
    return {"tokens_and_positions", {1, tokens_, width_}, std::move(table)};
  }

  Value block(Value x, const std::string& name) {
    graph_.begin_scope(name);
    Value y = attention(graph_.linear(layer_norm(x, name + ".norm1"), name + ".attn.qkv"));
    x = add_branch(x, graph_.linear(y, name + ".attn.proj"), name + ".ls1");
    y = graph_.gelu(graph_.linear(layer_norm(x, name + ".norm2"), name + ".mlp.fc1"));
    return add_branch(x, graph_.linear(y, name + ".mlp.fc2"), name + ".ls2");
  }

  Value attention(const Value& qkv) {
    const int64_t head_size = width_ / config_.heads;
    const auto part = [&](int64_t index, const Integers& order) {
      const Value columns = slice(qkv, 2, index * width_, (index + 1) * width_);
      return transpose(reshape(columns, {0, tokens_, config_.heads, head_size}), order);
    };
    const Value scale = graph_.scalar(static_cast<float>(1 / std::sqrt(head_size)));
    const Value queries = graph_.node("Mul", {part(0, {0, 2, 1, 3}), scale});
    const Value scores = graph_.node("MatMul", {queries, part(1, {0, 2, 3, 1})});
    const Value attended =
        graph_.node("MatMul", {graph_.node("Softmax", {scores}), part(2, {0, 2, 1, 3})});
    return reshape(transpose(attended, {0, 2, 1, 3}), {0, tokens_, width_});
  }

  Value add_branch(const Value& x, Value branch, const std::string& layer_scale) {
    if (config_.layer_scale > 0)
      branch = graph_.node("Mul", {branch, graph_.parameter(layer_scale + ".gamma")});
    return graph_.node("Add", {x, branch});
  }

  Value layer_norm(const Value& x, const std::string& module) {
    return graph_.node(
        "LayerNormalization",
        {x, graph_.parameter(module + ".weight"), graph_.parameter(module + ".bias")},
        {{"axis", int64_t{-1}}, {"epsilon", static_cast<float>(config_.epsilon)}});
  }

  Value slice(const Value& x, int64_t axis, int64_t start, int64_t end) {
    return graph_.node(
        "Slice", {x, graph_.integers({start}), graph_.integers({end}), graph_.integers({axis})});
  }
  Value reshape(const Value& x, const Integers& shape) {
    return graph_.node("Reshape", {x, graph_.integers(shape)});
  }
  Value transpose(const Value& x, const Integers& order) {
    return graph_.node("Transpose", {x}, {{"perm", order}});
  }

  OnnxLayers& graph_;
  VitConfig config_;
  int64_t width_;
  int grid_;
  int prefix_;
  int tokens_;
};

}  // namespace

OnnxGraph::Value add_vit(OnnxLayers& graph, const OnnxGraph::Value& images,
                         const Architecture& architecture, int image_size) {
  return VitNodes(graph, architecture, image_size).forward(images);
}

}  // namespace simclr
