// Operations on fp32 matrices, from which the losses on whole batches are made. They compute in
// fp32 at every precision.
#pragma once

#include "kernels/math/update_rules.h"
#include "kernels/ops/common.h"

namespace simclr {

// Row-major, with at least one row and one column. `data` is aligned to 16 bytes, and the stride is
// a multiple of 4. Values between a row's last column and the next row are neither read nor
// written.
struct Matrix {
  static Matrix dense(std::span<float> values, int columns) {
    return {values.data(), static_cast<int>(values.size() / columns), columns, columns};
  }
  Matrix row_range(int first, int count) const {
    return {data + first * stride, count, columns, stride};
  }
  Matrix column_range(int first, int count) const { return {data + first, rows, count, stride}; }
  size_t size_bytes() const { return sizeof(float) * rows * columns; }

  float* data = nullptr;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;
};

// c = scale * a b, or scale * a b^T. Any of the three sizes may be odd. An element of c does not
// depend on which other rows `a` has.
struct MatrixProduct {
  Matrix a;
  Matrix b;
  bool transposes_b = false;
  float scale = 1;
  Matrix c;  // out

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {2.0 * c.rows * c.columns * a.columns, bytes_of(a, b, c)}; }
};
SIMCLR_DECLARE_KERNELS(MatrixProduct)
SIMCLR_DECLARE_SCRATCH(MatrixProduct)

// From here on, each count of columns is a multiple of 8.

// out = scale * in, and times the loss scale if there is a state.
struct ScaleMatrix {
  Matrix in;
  float scale = 1;
  const UpdateState* state = nullptr;
  Matrix out;

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {0, bytes_of(in, out)}; }
};
SIMCLR_DECLARE_KERNELS(ScaleMatrix)

// Multiplies and adds in double precision, since variances are differences of these sums.
struct ColumnSums {
  Matrix a;
  Matrix b;                // may be `a`
  std::span<double> sums;  // out: C sums of a, then C sums of a * b

  static constexpr const char* kName = "column sums";
  OpCost cost() const { return {0, bytes_of(a, b)}; }
};
SIMCLR_DECLARE_KERNELS(ColumnSums)
SIMCLR_DECLARE_SCRATCH(ColumnSums)

// Batch norm without a scale or a shift: out = (x - mean) / sqrt(variance + kNormEpsilon), with the
// biased variance. Without `scales`, out = x - mean.
struct Standardize {
  Matrix x;
  std::span<const double> sums;  // ColumnSums of x with itself, over all ranks that share the norm
  double count = 0;              // of the rows behind `sums`; at least 2
  bool scales = true;
  std::span<float> running_mean;  // these two are as NormFinalize's, or empty
  std::span<float> running_variance;
  Matrix out;  // may be x

  static constexpr const char* kName = "standardize";
  OpCost cost() const { return {0, bytes_of(x, out)}; }
};
SIMCLR_DECLARE_KERNELS(Standardize)

// dx = (g - sum_g / count - out * sum_g_out / count) / sqrt(variance + kNormEpsilon)
struct StandardizeBackward {
  Matrix gradient;  // g
  Matrix out;       // this and the next two are the forward pass's
  std::span<const double> sums;
  double count = 0;
  std::span<const double> gradient_sums;  // ColumnSums of g with `out`, over the same ranks
  Matrix dx;                              // out; may be `gradient`

  static constexpr const char* kName = "standardize";
  OpCost cost() const { return {0, bytes_of(gradient, out, dx)}; }
};
SIMCLR_DECLARE_KERNELS(StandardizeBackward)

}  // namespace simclr
