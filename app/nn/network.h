#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "app/nn/conv_block.h"

namespace simclr {

// The ResNet and its head in training: from views to the last linear layer, and back.
class Network {
 public:
  // Called with an offset when the gradients from there to the end are complete.
  using GradientsReady = std::function<void(int64_t first_weight)>;

  // With `recompute`, only the blocks' outputs outlive the forward pass.
  Network(Memory& memory, const ModelLayout& layout, int most_views, int view_size, bool recompute);

  // Before the first pass of each size.
  void prepare(Backend& backend, int views) const;

  const Tensor& views() const { return views_; }
  // Returns the projection: fp32, and still without its bias.
  Tensor forward(const Context& context) const;

  // The caller fills this, and the bias's gradient, before backward().
  const Tensor& projection_gradient() const { return projection_gradient_; }
  void backward(const Context& context, const GradientsReady& ready) const;

 private:
  void head_backward(const Context& context) const;

  ConvLayout last_layer_;
  bool recompute_;
  Tensor views_;
  std::vector<ConvBlock> encoder_;
  Tensor features_;
  std::optional<ConvBlock> hidden_;
  Tensor last_input_;
  Tensor projection_;
  Tensor projection_gradient_;
};

}  // namespace simclr
