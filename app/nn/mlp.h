#pragma once

#include "app/nn/architecture.h"
#include "app/nn/conv_block.h"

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
  std::span<float> gradients;      // empty in inference
  std::span<float> inverse_norms;  // one per row; if empty, the rows are not L2-normalised
};

// A head: hidden layers of Linear, batch norm and ReLU, and then a Linear layer.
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
  Tensor weight_matrix(const Context& context) const {
    return context.parameters.operand(weights_);
  }

  bool ends_in_relu_;
  std::vector<ConvBlock> hidden_;
  Slice weights_;
  Slice bias_;

  Tensor last_input_;
  Tensor projection_;
  Tensor projection_gradient_;
};

}  // namespace simclr
