// The start of a ViT: from views to tokens that know their positions.
#pragma once

#include <optional>

#include "app/nn/linear_layers.h"
#include "app/nn/position_resizer.h"

namespace simclr {

class VitEmbedding {
 public:
  VitEmbedding(ParameterStore& store, int channels, int width, const VitConfig& config);

  // Of the tokens of this many views.
  Shape output_shape(int views, int view_size) const;

  // Returns the tokens. Each pass overwrites `scratch`, which has their shape.
  Tensor plan(Memory& memory, const Tensor& views, const Tensor& scratch);
  void forward(const Context& context) const;
  void backward(const Context& context, const Tensor& tokens_gradient) const;

 private:
  // Within the weights or the gradients. The patches' positions are the learned ones.
  TokenTables<float> tables(std::span<float> flat) const;

  VitConfig config_;
  int channels_;
  int width_;
  Slice class_token_;
  Slice registers_;
  Slice positions_;
  LinearLayer projection_;

  Tensor views_;
  Tensor patches_;
  Tensor projected_;
  Tensor tokens_;
  std::optional<PositionResizer> resizer_;
};

}  // namespace simclr
