// A change of variables under which L-BFGS needs fewer iterations for the probe's objective.
//
// An encoder's features are strongly correlated, so the objective's curvature along their principal
// components is about c * variance + l2, over a wide range. The weights are w = v P, where the
// symmetric P divides each of the leading components by the root of that curvature, and the rest
// of the space by the last one's. The minimum stays where it was.
#pragma once

#include "app/eval/design_matrix.h"

namespace simclr {

class Preconditioner {
 public:
  static constexpr int kMostComponents = 128;

  // Collective. Finds the components by subspace iteration. `classes` is the rows of v and w.
  Preconditioner(const EvalContext& context, const DesignMatrix& design, int classes);

  // Both are collective: rows P, and rows P^-1.
  std::vector<double> apply(std::span<const double> rows, double l2) const {
    return times_power(rows, l2, -0.5);
  }
  std::vector<double> undo(std::span<const double> rows, double l2) const {
    return times_power(rows, l2, 0.5);
  }

 private:
  std::vector<double> times_power(std::span<const double> rows, double l2, double power) const;

  const World& world_;
  int bias_column_;
  int width_;
  std::vector<double> variances_;  // falling
  Memory memory_;
  Matrix components_;
  DeviceBuffer rows_;
  DeviceBuffer coefficients_;
};

}  // namespace simclr
