#pragma once

#include "app/nn/backlog.h"

namespace simclr {

// A convolution, or a linear layer, and its batch norm. The caller all-reduces sums() between the
// steps, so that parallel layers can share one message.
//
// A layer that was planned by plan_fused() has no y; see kernels/ops/fused_norm.h.
class ConvBn {
 public:
  ConvBn(ParameterStore& store, const ParamSpec& weight, const std::string& norm, int stride = 1,
         double first_scale = 1);

  Shape output_shape(Shape input) const { return shape_on(input).output(); }
  int64_t first_weight() const { return weights_.offset; }

  // `sums` has room for two values per filter, and is empty for inference.
  void plan(Memory& memory, const Tensor& x, const Tensor& y, std::span<double> sums = {});
  const Tensor& y() const { return y_; }
  std::span<double> sums() const { return sums_; }

  // Makes sums(), and y if there is one.
  void convolve(const Context& context) const;
  NormFinalize finalize(const Context& context) const;
  BnInput bn_input(const Context& context) const { return {context.used(y_), statistics_}; }

  GradientSums gradient_sums(const Context& context) const { return {bn_input(context), sums_}; }
  // From the gradient at the norm's output to the parameters' gradients. Overwrites y with dy.
  void backward(const Context& context, const Tensor& gradient, Backlog& backlog) const;
  // The same from the gradient at the output of a max pool after the norm.
  void pooled_backward(const Context& context, const Tensor& gradient,
                       std::span<const uint8_t> taps) const;
  // `dx` may be x once the weight gradient has run.
  void input_gradient(const Context& context, const Tensor& skip, const ReluBackward& relu_backward,
                      const Tensor& dx) const;
  // For a 1x1 filter: dx at only the pixels that it reads, which have this shape.
  Shape read_pixels() const { return {y_.shape.n, y_.shape.h, y_.shape.w, x_.shape.c}; }
  void compact_input_gradient(const Context& context, const Tensor& dx) const;

  // Whether y is wider than x, and the fused operations take this shape.
  bool gains_from_fusion() const;
  void plan_fused(Memory& memory, const Tensor& x, std::span<double> sums);
  bool is_fused() const { return !y_; }
  FusedBnInput fused_input(const Context& context) const;
  // Before the backward pass's all-reduce.
  void complete_gradient_sums(const Context& context, const Tensor& gradient) const;
  // After it: the parameters' gradients, and dx at read_pixels() in a tensor of its own.
  void fused_backward(const Context& context, const Tensor& gradient,
                      const ReluBackward& relu_backward, const Tensor& dx) const;

  // Scales the filters by the running statistics, and leaves their bias in beta's place.
  void fold(Weights& weights) const;
  // y = the folded convolution of x + residual, through a ReLU if asked.
  void infer(const Context& context, const Tensor& residual, bool relu) const;

 private:
  ConvShape shape_on(Shape input) const {
    return {input, weights_.shape.n, weights_.shape.h, stride_};
  }
  ConvShape shape(const Context& context) const { return shape_on(context.used(x_).shape); }
  double count(const Context& context) const;
  NormBackward norm_backward(const Context& context, const Tensor& gradient) const;

  int stride_;
  Slice weights_;
  Slice gamma_;
  Slice beta_;
  Slice running_mean_;
  Slice running_variance_;

  Tensor x_;
  Tensor y_;  // of a fused layer, only the shape
  std::span<double> sums_;
  std::span<float> statistics_;
  FusedMoments moments_;
};

}  // namespace simclr
