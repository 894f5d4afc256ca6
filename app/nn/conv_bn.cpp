#include "app/nn/conv_bn.h"

namespace simclr {

ConvBn::ConvBn(Memory& memory, const UnitLayout& layout, Tensor x, Tensor y, std::span<double> sums)
    : layout_(layout),
      x_(x),
      y_(y),
      sums_(sums),
      statistics_(memory.array<float>(Use::kActivations, kStatisticsRows * y.shape.c)) {}

void ConvBn::prepare(Backend& backend, int views) const {
  backend.prepare(ConvForward{layout_.conv.on({views, x_.shape.h, x_.shape.w, x_.shape.c})});
}

double ConvBn::count(const Context& context) const {
  return static_cast<double>(context.group.views) * y_.shape.h * y_.shape.w;
}

void ConvBn::convolve(const Context& context) const {
  context.backend.run(ConvForward{shape(context), context.used(x_),
                                  context.parameters.working_weights(layout_.conv),
                                  context.used(y_), sums_});
}

void ConvBn::finalize(const Context& context) const {
  const Parameters& parameters = context.parameters;
  const std::span<float> running =
      context.replay ? parameters.discarded_running : parameters.running;
  context.backend.run(NormFinalize{.sums = sums_,
                                   .count = count(context),
                                   .gamma = layout_.gamma.of(parameters.trained),
                                   .beta = layout_.beta.of(parameters.trained),
                                   .running_mean = layout_.running_mean.of(running),
                                   .running_variance = layout_.running_variance.of(running),
                                   .statistics = statistics_});
}

void ConvBn::backward(const Context& context, const Tensor& gradient) const {
  const std::span<float> gradients = context.parameters.gradients;
  const Tensor dy = context.used(y_);
  context.backend.run(NormBackward{.gradient = context.used(gradient),
                                   .input = bn_input(context),
                                   .sums = sums_,
                                   .count = count(context),
                                   .share = 1.0 / context.group.ranks,
                                   .dy = dy,
                                   .gamma_gradient = layout_.gamma.of(gradients),
                                   .beta_gradient = layout_.beta.of(gradients)});
  context.backend.run(
      ConvWeightGradient{shape(context), context.used(x_), dy, layout_.conv.weights.of(gradients)});
  context.collectives.poll();
}

void ConvBn::input_gradient(const Context& context, const Tensor& skip,
                            const ReluBackward& relu_backward) const {
  context.backend.run(ConvInputGradient{.shape = shape(context),
                                        .dy = context.used(y_),
                                        .weights = context.parameters.working_weights(layout_.conv),
                                        .skip = context.used(skip),
                                        .relu_backward = relu_backward,
                                        .dx = context.used(x_)});
}

void ConvBn::compact_input_gradient(const Context& context, const Tensor& dx) const {
  context.backend.run(ConvInputGradient{.shape = compact_shape(context.views),
                                        .dy = context.used(y_),
                                        .weights = context.parameters.working_weights(layout_.conv),
                                        .dx = context.used(dx)});
}

}  // namespace simclr
