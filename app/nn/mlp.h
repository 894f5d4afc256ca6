#pragma once

#include "app/nn/column_norm.h"
#include "app/nn/conv_block.h"
#include "app/nn/head_config.h"
#include "app/nn/linear_layers.h"

namespace simclr {

// What a head gives an objective: a row of fp32 for each view, with an image's views together.
struct Embeddings {
  Embeddings rows(int64_t first, int64_t count) const {
    const auto part = [&](std::span<float> all, int64_t length) {
      return all.empty() ? all : all.subspan(first * length, count * length);
    };
    return {width, part(values, width), part(gradients, width), part(inverse_norms, 1)};
  }

  int width = 0;  // padded
  std::span<float> values;
  std::span<float> gradients;      // empty where there is no backward pass
  std::span<float> inverse_norms;  // one per row; if empty, the rows are not L2-normalised
};

// A projector or a predictor: hidden layers, and then a Linear layer.
//
// The last bias is fused with the L2 normalisation, so forward() ends before it, and embed() adds
// it. The output is fp32 at every precision, so its gradient has a buffer of its own, which
// embed_backward() fills before backward().
class Mlp final : public Module {
 public:
  Mlp(ParameterStore& store, const std::string& name, int inputs, const HeadConfig& config);

  int width() const { return weights_.shape.n; }

  Tensor plan(Memory& memory, const Tensor& input, Mode mode) override;
  void forward(const Context& context) const override;
  void embed(const Context& context, const Embeddings& rows) const;
  void embed_backward(const Context& context, const Embeddings& rows) const;
  void backward(const Context& context, const GradientsReady& ready) const override;
  void fold(Weights& weights) const override;

 private:
  // Going backward, the gradient of `raw` takes the place of `out`.
  struct GeluLayer {
    LinearLayer linear;
    Tensor x;
    Tensor raw;
    Tensor out;
  };

  Tensor weight_matrix(const Context& context) const {
    return context.parameters.operand(weights_);
  }
  void relu_layers_backward(const Context& context) const;
  void gelu_layers_backward(const Context& context) const;

  bool ends_in_relu_;
  std::vector<ConvBlock> relu_layers_;  // one of these two is empty
  std::vector<GeluLayer> gelu_layers_;
  Slice weights_;
  std::optional<Slice> bias_;
  std::optional<ColumnNorm> norm_;

  Tensor last_input_;
  Tensor projection_;
  Tensor projection_gradient_;
  Tensor gelu_again_;                 // what the backward pass makes again, and does not need
  std::span<const float> zero_bias_;  // these two stand in for a bias that there is not
  std::span<float> unused_gradient_;
};

}  // namespace simclr
