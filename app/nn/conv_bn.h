#pragma once

#include "app/nn/context.h"

namespace simclr {

// A convolution and its batch norm. The caller sums `sums` over the ranks between the steps, so
// that parallel units can share one message.
class ConvBn {
 public:
  // `sums` has room for two values a filter.
  ConvBn(Memory& memory, const UnitLayout& layout, Tensor x, Tensor y, std::span<double> sums);

  void prepare(Backend& backend, int views) const;
  void prepare_compact(Backend& backend, int views) const {
    backend.prepare(ConvForward{compact_shape(views)});
  }

  void convolve(const Context& context) const;
  void finalize(const Context& context) const;
  BnInput bn_input(const Context& context) const { return {context.used(y_), statistics_}; }

  GradientSums gradient_sums(const Context& context) const { return {bn_input(context), sums_}; }
  // From the gradient at the norm's output to the parameters' gradients. Overwrites y with dy.
  void backward(const Context& context, const Tensor& gradient) const;
  // Overwrites x with dx.
  void input_gradient(const Context& context, const Tensor& skip,
                      const ReluBackward& relu_backward) const;
  // For a 1x1 filter: dx at only the pixels that it reads, which have this shape.
  Shape read_pixels() const { return {y_.shape.n, y_.shape.h, y_.shape.w, x_.shape.c}; }
  void compact_input_gradient(const Context& context, const Tensor& dx) const;

  std::span<double> sums() const { return sums_; }

 private:
  ConvShape shape(const Context& context) const { return layout_.conv.on(context.used(x_).shape); }
  ConvShape compact_shape(int views) const {
    return {{views, y_.shape.h, y_.shape.w, x_.shape.c}, y_.shape.c};
  }
  double count(const Context& context) const;

  UnitLayout layout_;
  Tensor x_;
  Tensor y_;
  std::span<double> sums_;
  std::span<float> statistics_;
};

}  // namespace simclr
