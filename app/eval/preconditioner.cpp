// Rank 0 does the arithmetic here and broadcasts the results. Ranks on different processors could
// round differently, and would then disagree on when to stop.
#include "app/eval/preconditioner.h"

#include <Eigen/Eigenvalues>
#include <random>

namespace simclr {
namespace {

constexpr int kSubspaceIterations = 3;
constexpr int64_t kSampleRows = 4096;
// The c of the curvature: a typical p (1 - p) of a fitted classifier. It matters little.
constexpr double kSoftmaxCurvature = 0.05;

struct Components {
  std::vector<float> directions;  // orthonormal rows
  std::vector<double> variances;

  auto fields() { return std::tie(directions, variances); }
};

// The right singular vectors of `products`, without the bias, that stand out from fp32's rounding.
Components orthonormalise(std::vector<double> products, int width, int bias_column) {
  constexpr double kLeastVariance = 1e-4;  // relative to the largest
  Eigen::Map<Eigen::MatrixXd> columns(products.data(), width, std::ssize(products) / width);
  columns.row(bias_column).setZero();
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(columns.transpose() * columns);
  const Eigen::ArrayXd singular = solver.eigenvalues().array().max(0).sqrt();
  const Eigen::MatrixXd directions = columns * solver.eigenvectors();
  Components components;
  for (Eigen::Index i = singular.size() - 1; i >= 0; --i) {
    if (singular[i] <= kLeastVariance * std::max(singular.maxCoeff(), 1.0)) break;
    components.variances.push_back(singular[i]);
    for (const double value : directions.col(i))
      components.directions.push_back(static_cast<float>(value / singular[i]));
  }
  return components;
}

// Collective. None if no feature varies.
Components leading_components(const World& world, const DesignMatrix& design) {
  const int count = std::min(Preconditioner::kMostComponents, design.features());
  const auto size = static_cast<float>(1 / std::sqrt(design.features()));
  Components components{std::vector<float>(int64_t{count} * design.width())};
  std::mt19937 random;
  for (int64_t row = 0; row < count; ++row) {
    for (int i = 0; i < design.features(); ++i)
      components.directions[row * design.width() + i] = random() % 2 == 0 ? size : -size;
  }
  for (int i = 0; i < kSubspaceIterations && !components.directions.empty(); ++i) {
    std::vector<double> products = design.times_covariance(components.directions, kSampleRows);
    if (world.is_root())
      components = orthonormalise(std::move(products), design.width(), design.features());
    world.broadcast(components);
  }
  return components;
}

}  // namespace

Preconditioner::Preconditioner(const EvalContext& context, const DesignMatrix& design, int classes)
    : world_(context.world),
      bias_column_(design.features()),
      width_(design.width()),
      memory_(*context.device.backend),
      rows_(memory_, int64_t{classes} * width_),
      coefficients_(memory_, int64_t{classes} * kMostComponents) {
  Components components = leading_components(world_, design);
  if (components.variances.empty()) components = {std::vector<float>(width_), {1}};
  variances_ = std::move(components.variances);
  components_ = DeviceBuffer(memory_, std::ssize(components.directions))
                    .upload(components.directions, width_);
}

std::vector<double> Preconditioner::times_power(std::span<const double> rows, double l2,
                                                double power) const {
  std::vector<double> result(rows.size());
  if (world_.is_root()) {
    const auto factor = [&](double variance) {
      return std::pow(kSoftmaxCurvature * variance + l2, power);
    };
    const double rest = factor(variances_.back());
    Backend& backend = memory_.backend();
    std::vector<float> values(rows.begin(), rows.end());
    const Matrix matrix = rows_.upload(values, width_);
    const Matrix along = coefficients_.matrix(matrix.rows, components_.rows);
    multiply_transposed(backend, matrix, components_, along);
    std::vector<float> coefficients(along.rows * along.stride);
    coefficients_.download(coefficients);
    for (int i = 0; i < along.columns; ++i) {
      const auto excess = static_cast<float>(factor(variances_[i]) - rest);
      for (int row = 0; row < along.rows; ++row) coefficients[row * along.stride + i] *= excess;
    }
    coefficients_.upload(coefficients, static_cast<int>(along.stride));
    multiply(backend, along, components_, matrix);
    rows_.download(values);
    for (size_t i = 0; i < rows.size(); ++i) result[i] = rest * rows[i] + values[i];
    // The bias has a variance of 1, and no penalty.
    for (size_t i = bias_column_; i < rows.size(); i += width_)
      result[i] = std::pow(kSoftmaxCurvature, power) * rows[i];
  }
  world_.broadcast(result);
  return result;
}

}  // namespace simclr
