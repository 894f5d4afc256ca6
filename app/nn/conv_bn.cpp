#include "app/nn/conv_bn.h"

#include "kernels/math/norm.h"

namespace simclr {
namespace {

ParamSpec per_filter(std::string name, const ParamSpec& weight, double value, bool trainable) {
  return {std::move(name), {weight.torch_shape[0]}, {Init::kConstant, value}, false, trainable};
}

}  // namespace

ConvBn::ConvBn(ParameterStore& store, const ParamSpec& weight, const std::string& norm, int stride,
               double first_scale)
    : stride_(stride),
      weights_(store.add(weight)),
      gamma_(store.add(per_filter(norm + ".weight", weight, first_scale, true))),
      beta_(store.add(per_filter(norm + ".bias", weight, 0, true))),
      running_mean_(store.add(per_filter(norm + ".running_mean", weight, 0, false))),
      running_variance_(store.add(per_filter(norm + ".running_var", weight, 1, false))) {}

void ConvBn::plan(Memory& memory, const Tensor& x, const Tensor& y, std::span<double> sums) {
  x_ = x;
  y_ = y;
  sums_ = sums;
  if (!sums.empty())
    statistics_ = memory.array<float>(Use::kActivations, kStatisticsRows * y.shape.c);
}

double ConvBn::count(const Context& context) const {
  return static_cast<double>(context.group.views) * y_.shape.h * y_.shape.w;
}

void ConvBn::convolve(const Context& context) const {
  if (is_fused()) return context.backend.run(FusedNormSums{fused_input(context), moments_, sums_});
  context.backend.run(ConvForward{shape(context), context.used(x_),
                                  context.parameters.operand(weights_), context.used(y_), sums_});
}

NormFinalize ConvBn::finalize(const Context& context) const {
  const DeviceParameters& parameters = context.parameters;
  const std::span<float> running = context.running();
  return {.sums = sums_,
          .count = count(context),
          .gamma = gamma_.of(parameters.trained),
          .beta = beta_.of(parameters.trained),
          .running_mean = running_mean_.of(running),
          .running_variance = running_variance_.of(running),
          .statistics = statistics_};
}

NormBackward ConvBn::norm_backward(const Context& context, const Tensor& gradient) const {
  const std::span<float> gradients = context.parameters.gradients;
  return {.gradient = context.used(gradient),
          .input = bn_input(context),
          .sums = sums_,
          .count = count(context),
          .share = 1.0 / context.group.ranks,
          .dy = context.used(y_),
          .gamma_gradient = gamma_.of(gradients),
          .beta_gradient = beta_.of(gradients)};
}

void ConvBn::backward(const Context& context, const Tensor& gradient, Backlog& backlog) const {
  context.backend.run(norm_backward(context, gradient));
  backlog.add([this, &context] {
    context.backend.run(ConvWeightGradient{shape(context), context.used(x_), context.used(y_),
                                           weights_.of(context.parameters.gradients)});
    context.collectives.poll();
  });
}

void ConvBn::pooled_backward(const Context& context, const Tensor& gradient,
                             std::span<const uint8_t> taps) const {
  context.backend.run(StemBackward{shape(context), context.used(x_),
                                   norm_backward(context, gradient), taps,
                                   weights_.of(context.parameters.gradients)});
}

void ConvBn::input_gradient(const Context& context, const Tensor& skip,
                            const ReluBackward& relu_backward, const Tensor& dx) const {
  context.backend.run(ConvInputGradient{.shape = shape(context),
                                        .dy = context.used(y_),
                                        .weights = context.parameters.operand(weights_),
                                        .skip = context.used(skip),
                                        .relu_backward = relu_backward,
                                        .dx = context.used(dx)});
}

void ConvBn::compact_input_gradient(const Context& context, const Tensor& dx) const {
  context.backend.run(ConvInputGradient{.shape = {context.used(dx).shape, y_.shape.c},
                                        .dy = context.used(y_),
                                        .weights = context.parameters.operand(weights_),
                                        .dx = context.used(dx)});
}

bool ConvBn::gains_from_fusion() const {
  const int channels = weights_.shape.c;
  return weights_.shape.n > channels && can_fuse_norm(shape_on({1, 1, 1, channels}));
}

void ConvBn::plan_fused(Memory& memory, const Tensor& x, std::span<double> sums) {
  plan(memory, x, {.shape = output_shape(x.shape)}, sums);
  moments_ = {memory.array<double>(Use::kActivations, x.shape.c + y_.shape.c),
              memory.array<float>(Use::kActivations, weights_.shape.elements())};
}

FusedBnInput ConvBn::fused_input(const Context& context) const {
  return {shape(context), context.used(x_), context.parameters.operand(weights_), statistics_};
}

void ConvBn::complete_gradient_sums(const Context& context, const Tensor& gradient) const {
  const std::span<float> products = weights_.of(context.parameters.gradients);
  context.backend.run(
      ConvWeightGradient{shape(context), context.used(x_), context.used(gradient), products});
  context.backend.run(FusedGradientSums{fused_input(context), products, sums_});
}

void ConvBn::fused_backward(const Context& context, const Tensor& gradient,
                            const ReluBackward& relu_backward, const Tensor& dx) const {
  const std::span<float> gradients = context.parameters.gradients;
  context.backend.run(FusedNormBackward{.gradient = context.used(gradient),
                                        .input = fused_input(context),
                                        .moments = moments_,
                                        .sums = sums_,
                                        .count = count(context),
                                        .share = 1.0 / context.group.ranks,
                                        .weight_gradient = weights_.of(gradients),
                                        .gamma_gradient = gamma_.of(gradients),
                                        .beta_gradient = beta_.of(gradients),
                                        .relu_backward = relu_backward,
                                        .dx = context.used(dx)});
  context.collectives.poll();
}

void ConvBn::fold(Weights& weights) const {
  const std::span<float> trained = weights.trained;
  const std::span<const float> running = weights.running;
  const int64_t length = weights_.shape.elements() / weights_.shape.n;
  for (int filter = 0; filter < weights_.shape.n; ++filter) {
    const double scale = gamma_.of(trained)[filter] /
                         std::sqrt(running_variance_.of(running)[filter] + kNormEpsilon);
    for (float& weight : weights_.of(trained).subspan(filter * length, length))
      weight = static_cast<float>(weight * scale);
    float& bias = beta_.of(trained)[filter];
    bias = static_cast<float>(bias - running_mean_.of(running)[filter] * scale);
  }
}

void ConvBn::infer(const Context& context, const Tensor& residual, bool relu) const {
  context.backend.run(FoldedConv{.shape = shape(context),
                                 .x = context.used(x_),
                                 .weights = context.parameters.operand(weights_),
                                 .bias = beta_.of(context.parameters.trained),
                                 .residual = context.used(residual),
                                 .relu = relu,
                                 .out = context.used(y_)});
}

}  // namespace simclr
