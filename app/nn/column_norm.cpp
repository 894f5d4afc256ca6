#include "app/nn/column_norm.h"

#include "kernels/math/norm.h"

namespace simclr {

ColumnNorm::ColumnNorm(ParameterStore& store, const std::string& name, int columns)
    : running_mean_(store.add({name + ".running_mean", {columns}, {}, false, false})),
      running_variance_(
          store.add({name + ".running_var", {columns}, {Init::kConstant, 1}, false, false})) {}

void ColumnNorm::plan(Memory& memory, const Tensor& x, Mode mode) {
  x_ = x;
  if (mode == Mode::kInference) return;
  sums_ = memory.array<double>(Use::kActivations, 2 * x.shape.c);
  if (!has_backward(mode)) return;
  gradient_sums_ = memory.array<double>(Use::kActivations, 2 * x.shape.c);
  gradient_ = memory.array<float>(Use::kActivations, x.shape.elements());
}

void ColumnNorm::forward(const Context& context) const {
  if (sums_.empty()) return;
  const Matrix x = rows(context, x_.as<float>());
  context.backend.run(ColumnSums{x, x, sums_});
  context.all_reduce_in_group(sums_);
  context.backend.run(Standardize{.x = x,
                                  .sums = sums_,
                                  .count = static_cast<double>(context.group.views),
                                  .running_mean = running_mean_.of(context.running()),
                                  .running_variance = running_variance_.of(context.running()),
                                  .out = x});
}

void ColumnNorm::backward(const Context& context, const Tensor& gradient) const {
  const Matrix out = rows(context, x_.as<float>());
  const Matrix wide = rows(context, gradient_.data());
  const std::span<float> values = gradient_.first(gradient.shape.elements());
  context.backend.run(Widen{gradient, values});
  context.backend.run(ColumnSums{wide, out, gradient_sums_});
  context.all_reduce_in_group(gradient_sums_);
  context.backend.run(StandardizeBackward{
      wide, out, sums_, static_cast<double>(context.group.views), gradient_sums_, wide});
  context.backend.run(Convert{values, gradient});
}

void ColumnNorm::fold(const Slice& product, Weights& weights) const {
  const std::span<float> running = weights.running;
  const std::span<float> matrix = product.of(std::span(weights.trained));
  const int64_t inputs = product.shape.c;
  for (int row = 0; row < product.shape.n; ++row) {
    const double scale = 1 / std::sqrt(running_variance_.of(running)[row] + kNormEpsilon);
    for (float& weight : matrix.subspan(row * inputs, inputs))
      weight = static_cast<float>(weight * scale);
    float& mean = running_mean_.of(running)[row];
    mean = static_cast<float>(-mean * scale);
  }
}

std::span<const float> ColumnNorm::folded_bias(const Context& context) const {
  return sums_.empty() ? running_mean_.of(context.parameters.running) : std::span<float>();
}

}  // namespace simclr
