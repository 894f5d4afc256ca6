#include "app/model/unit.h"

namespace simclr {

Unit::Unit(Memory& memory, const UnitLayout& layout, Tensor x, Tensor y, std::span<double> sums)
    : layout_(layout),
      x_(x),
      y_(y),
      sums_(sums),
      statistics_(memory.array<float>(Use::kActivations, kStatisticsRows * y.shape.c)) {}

void Unit::prepare(Backend& backend, int views) const {
  backend.prepare(layout_.conv.on({views, x_.shape.h, x_.shape.w, x_.shape.c}));
}

double Unit::count(const Pass& pass) const {
  return static_cast<double>(pass.group.views) * y_.shape.h * y_.shape.w;
}

void Unit::convolve(const Pass& pass) const {
  pass.backend.run(ConvForward{shape(pass), pass.used(x_),
                               pass.parameters.working_weights(layout_.conv), pass.used(y_),
                               sums_});
}

void Unit::finalize(const Pass& pass) const {
  const Parameters& parameters = pass.parameters;
  const std::span<float> running = pass.replay ? parameters.discarded_running : parameters.running;
  pass.backend.run(NormFinalize{.sums = sums_,
                                .count = count(pass),
                                .gamma = layout_.gamma.of(parameters.trained),
                                .beta = layout_.beta.of(parameters.trained),
                                .running_mean = layout_.running_mean.of(running),
                                .running_variance = layout_.running_variance.of(running),
                                .statistics = statistics_});
}

void Unit::backward(const Pass& pass, const Tensor& gradient) const {
  const std::span<float> gradients = pass.parameters.gradients;
  const Tensor dy = pass.used(y_);
  pass.backend.run(NormBackward{.gradient = pass.used(gradient),
                                .input = normed(pass),
                                .sums = sums_,
                                .count = count(pass),
                                .share = 1.0 / pass.group.ranks,
                                .dy = dy,
                                .gamma_gradient = layout_.gamma.of(gradients),
                                .beta_gradient = layout_.beta.of(gradients)});
  pass.backend.run(
      ConvWeightGradient{shape(pass), pass.used(x_), dy, layout_.conv.weights.of(gradients)});
  pass.collectives.poll();
}

void Unit::input_gradient(const Pass& pass, const Tensor& skip, const Gate& gate) const {
  pass.backend.run(ConvInputGradient{.shape = shape(pass),
                                     .dy = pass.used(y_),
                                     .weights = pass.parameters.working_weights(layout_.conv),
                                     .skip = pass.used(skip),
                                     .gate = gate,
                                     .dx = pass.used(x_)});
}

void Unit::compact_input_gradient(const Pass& pass, const Tensor& dx) const {
  pass.backend.run(ConvInputGradient{.shape = compact_shape(pass.views),
                                     .dy = pass.used(y_),
                                     .weights = pass.parameters.working_weights(layout_.conv),
                                     .dx = pass.used(dx)});
}

}  // namespace simclr
