#include "app/eval/effective_rank.h"

#include <Eigen/Eigenvalues>

namespace simclr {

// The singular values are the roots of the eigenvalues of the smaller Gram matrix. That is made in
// double precision, or the roots of its rounding errors would hide a collapse. The ranks share its
// columns, in blocks that do not depend on their number.
double effective_rank(EvalContext& context, const Features& features) {
  constexpr Eigen::Index kBlock = 128;
  constexpr Eigen::Index kLargestSide = 2048;
  constexpr double kEpsilon = 1e-7;
  const World& world = context.world;
  const FeatureBlock all = gather_readable_rows(world, features);
  if (all.rows() == 0) return NAN;
  const Eigen::Map<const Eigen::MatrixXf> images(all.values.data(), features.width, all.rows());
  // The solver's time grows with the cube of the side, so very wide features use fewer images.
  const Eigen::Index stride =
      features.width > kLargestSide ? (all.rows() - 1) / kLargestSide + 1 : 1;
  Eigen::MatrixXd z(features.width, (all.rows() - 1) / stride + 1);
  for (Eigen::Index i = 0; i < z.cols(); ++i) z.col(i) = images.col(i * stride).cast<double>();
  if (z.rows() > z.cols()) z.transposeInPlace();

  const Eigen::Index side = z.rows();
  Eigen::MatrixXd gram = Eigen::MatrixXd::Zero(side, side);  // only its lower triangle counts
  for (Eigen::Index round = 0; round < side; round += kBlock * world.size()) {
    if (const Eigen::Index first = round + kBlock * world.rank(); first < side) {
      const Eigen::Index count = std::min(kBlock, side - first);
      gram.block(first, first, side - first, count).noalias() =
          z.bottomRows(side - first) * z.middleRows(first, count).transpose();
    }
    context.advance("Effective rank: dimension", round + 1, side);
  }
  world.all_reduce_sum(std::span(gram.data(), gram.size()));

  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(gram, Eigen::EigenvaluesOnly);
  const Eigen::ArrayXd singular = solver.eigenvalues().array().max(0).sqrt();
  if (singular.sum() == 0) return 1;
  const Eigen::ArrayXd shares = singular / singular.sum() + kEpsilon;
  return std::exp(-(shares * shares.log()).sum());
}

}  // namespace simclr
