#include "app/objectives/contrastive.h"

namespace simclr {
namespace {

std::span<float> rows_of(std::span<float> matrix, int64_t first_row, Shape shape) {
  return matrix.subspan(first_row * shape.c, shape.elements());
}

}  // namespace

ContrastiveLoss::ContrastiveLoss(Memory& memory, const ModelLayout& layout,
                                 std::vector<int64_t> row_bounds, int rank, float temperature)
    : shape_{.rows = static_cast<int>(row_bounds.back()),
             .width = layout.projection.stored.n,
             .first_owned = static_cast<int>(row_bounds[rank]),
             .owned = static_cast<int>(row_bounds[rank + 1] - row_bounds[rank])},
      temperature_(temperature),
      relu_(layout.architecture.head == Head::kLinearRelu),
      bias_(layout.projection_bias),
      row_bounds_(std::move(row_bounds)),
      z_(memory.array<float>(Use::kLoss, int64_t{shape_.rows} * shape_.width)),
      logsumexp_(memory.array<float>(Use::kLoss, shape_.rows)),
      inverse_norms_(memory.array<float>(Use::kLoss, shape_.owned)),
      dz_(memory.array<float>(Use::kLoss, int64_t{shape_.owned} * shape_.width)),
      totals_(memory.array<double>(Use::kLoss, kLossTotals)) {
  for (const int64_t row : row_bounds_) value_bounds_.push_back(row * shape_.width);
  memory.backend().prepare(ContrastiveForward{shape_});
}

void ContrastiveLoss::embed(const Context& context, int first_row, const Tensor& projection) const {
  context.backend.run(
      L2Normalize{.projection = projection,
                  .bias = bias_.of(context.parameters.trained),
                  .relu = relu_,
                  .z = rows_of(z_, shape_.first_owned + first_row, projection.shape),
                  .inverse_norms = inverse_norms_.subspan(first_row, context.views)});
}

void ContrastiveLoss::evaluate(Backend& backend, Collectives& collectives,
                               const UpdateState* state) const {
  collectives.all_gather(z_, value_bounds_);
  backend.run(ContrastiveForward{shape_, temperature_, z_, logsumexp_, totals_});
  collectives.all_gather(logsumexp_, row_bounds_);
  collectives.all_reduce(totals_, Scope::kWorld);
  backend.run(ContrastiveBackward{shape_, temperature_, z_, logsumexp_, state, dz_});
}

void ContrastiveLoss::backward(const Context& context, int first_row,
                               const Tensor& projection_gradient) const {
  const Tensor gradient = context.used(projection_gradient);
  context.backend.run(
      L2NormalizeBackward{.z = rows_of(z_, shape_.first_owned + first_row, gradient.shape),
                          .inverse_norms = inverse_norms_.subspan(first_row, context.views),
                          .dz = rows_of(dz_, first_row, gradient.shape),
                          .relu = relu_,
                          .projection_gradient = gradient,
                          .bias_gradient = bias_.of(context.parameters.gradients)});
}

}  // namespace simclr
