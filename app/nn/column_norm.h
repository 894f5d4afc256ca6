#pragma once

#include "app/nn/module.h"

namespace simclr {

// Batch norm without a scale or a shift, on the fp32 output of a head's last product.
class ColumnNorm {
 public:
  ColumnNorm(ParameterStore& store, const std::string& name, int columns);

  void plan(Memory& memory, const Tensor& x, Mode mode);
  // In place, except in inference, which has nothing to do.
  void forward(const Context& context) const;
  // In place, on a gradient of the activation type.
  void backward(const Context& context, const Tensor& gradient) const;

  // Scales the product's weights by the running statistics, and leaves its bias in the mean's
  // place.
  void fold(const Slice& product, Weights& weights) const;
  // Empty in training.
  std::span<const float> folded_bias(const Context& context) const;

 private:
  Matrix rows(const Context& context, float* data) const {
    return {data, context.views, x_.shape.c, x_.shape.c};
  }

  Slice running_mean_;
  Slice running_variance_;

  Tensor x_;
  std::span<double> sums_;
  std::span<double> gradient_sums_;
  std::span<float> gradient_;
};

}  // namespace simclr
