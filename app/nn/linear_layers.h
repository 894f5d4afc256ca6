// A transformer's two kinds of layer: their tensors, and the operations that use them. Their
// arguments are buffers as they were planned, for the largest pass.
#pragma once

#include "app/nn/module.h"

namespace simclr {

inline constexpr Init kTransformerInit{Init::kNormal, 0.02};

class LinearLayer {
 public:
  // As timm starts the layers of a block.
  LinearLayer(ParameterStore& store, const std::string& name, int outputs, int inputs);
  LinearLayer(ParameterStore& store, ParamSpec weight, ParamSpec bias);

  int inputs() const { return weights_.shape.c; }  // both are padded
  int outputs() const { return weights_.shape.n; }

  // `op` has all but the layer's own tensors.
  void forward(const Context& context, Linear op) const;
  void input_gradient(const Context& context, LinearInputGradient op) const;
  void weight_gradient(const Context& context, const Tensor& x, const Tensor& dy) const;

 private:
  Slice weights_;
  Slice bias_;
};

class LayerNormLayer {
 public:
  LayerNormLayer(ParameterStore& store, const std::string& name, int width, double epsilon);

  int64_t first_weight() const { return weight_.offset; }

  void plan(Memory& memory, const Tensor& x);
  void forward(const Context& context, const Tensor& y) const;
  // `skip` is absent, or dx.
  void backward(const Context& context, const Tensor& dy, const Tensor& skip,
                const Tensor& dx) const;

 private:
  std::span<RowStatistics> statistics(const Context& context) const {
    return statistics_.first(context.used(x_).shape.pixels());
  }

  Slice weight_;
  Slice bias_;
  float epsilon_;
  Tensor x_;
  std::span<RowStatistics> statistics_;
};

}  // namespace simclr
