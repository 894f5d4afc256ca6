#pragma once

#include <vector>

#include "app/nn/context.h"

namespace simclr {

// NT-Xent over the views of all ranks. Each rank gathers everybody's unit vectors, and then
// everybody's log-sums, which is enough for the exact gradient of its own rows.
class ContrastiveLoss {
 public:
  // Rank r owns rows [row_bounds[r], row_bounds[r + 1]).
  ContrastiveLoss(Memory& memory, const ModelLayout& layout, std::vector<int64_t> row_bounds,
                  int rank, float temperature);

  // Takes the projections of the owned rows from `first_row` on, counted within this rank.
  void embed(const Context& context, int first_row, const Tensor& projection) const;
  // Once all are embedded: the loss, and the gradient of every owned unit vector.
  void evaluate(Backend& backend, Collectives& collectives, const UpdateState* state) const;
  // The way back through embed().
  void backward(const Context& context, int first_row, const Tensor& projection_gradient) const;

  const LossShape& shape() const { return shape_; }
  std::span<const double> totals() const { return totals_; }  // by LossTotal, over all ranks
  std::span<const float> unit_vectors() const { return z_; }

 private:
  LossShape shape_;
  float temperature_;
  bool relu_;
  Slice bias_;
  std::vector<int64_t> row_bounds_;
  std::vector<int64_t> value_bounds_;
  std::span<float> z_;
  std::span<float> logsumexp_;
  std::span<float> inverse_norms_;
  std::span<float> dz_;
  std::span<double> totals_;
};

}  // namespace simclr
