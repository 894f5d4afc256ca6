// The Toom-Cook construction of Winograd's matrices, at compile time.
#pragma once

#include <array>

#include "kernels/cpu/winograd_transforms.h"

namespace simclr::cpu {

struct SmallMatrix {
  int rows = 0;
  int columns = 0;
  std::array<std::array<double, 6>, 6> at{};

  constexpr SmallMatrix transposed() const {
    SmallMatrix result{columns, rows};
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) result.at[j][i] = at[i][j];
    }
    return result;
  }
};

// Beside infinity. Pairs near x and 1 / x lose less to rounding than the customary 0, +-1, +-2.
constexpr double winograd_point(int tile, int index) {
  constexpr double kForThree[] = {0, 0.75, -0.75, 2};
  constexpr double kForFour[] = {0, 0.625, -0.625, 1.5, -1.5};
  return tile == 3 ? kForThree[index] : kForFour[index];
}

// Evaluates a polynomial with this many coefficients at every point.
constexpr SmallMatrix evaluation_matrix(int tile, int coefficients) {
  SmallMatrix matrix{tile + 2, coefficients};
  for (int i = 0; i <= tile; ++i) {
    double power = 1;
    for (int j = 0; j < coefficients; ++j, power *= winograd_point(tile, i))
      matrix.at[i][j] = power;
  }
  matrix.at[tile + 1][coefficients - 1] = 1;
  return matrix;
}

// G: each row is divided by the denominator of its Lagrange polynomial.
constexpr SmallMatrix filter_matrix(int tile) {
  SmallMatrix matrix = evaluation_matrix(tile, 3);
  for (int i = 0; i <= tile; ++i) {
    for (int other = 0; other <= tile; ++other) {
      if (other == i) continue;
      for (double& value : matrix.at[i])
        value /= winograd_point(tile, i) - winograd_point(tile, other);
    }
  }
  return matrix;
}

// B': row i holds the coefficients of the product of (x - point) over the other finite points.
constexpr SmallMatrix input_matrix(int tile) {
  SmallMatrix matrix{tile + 2, tile + 2};
  for (int i = 0; i < matrix.rows; ++i) {
    auto& row = matrix.at[i];
    row[0] = 1;
    for (int other = 0; other <= tile; ++other) {
      if (other == i) continue;
      for (int j = tile + 1; j >= 0; --j) {
        row[j] = (j > 0 ? row[j - 1] : 0) - winograd_point(tile, other) * row[j];
      }
    }
  }
  return matrix;
}

// T, where the transform is T . T'.
constexpr SmallMatrix winograd_matrix(Transform transform, int tile) {
  if (transform == Transform::kInput) return input_matrix(tile);
  if (transform == Transform::kFilter) return filter_matrix(tile);
  if (transform == Transform::kFilterGradient) return filter_matrix(tile).transposed();
  const SmallMatrix evaluation = evaluation_matrix(tile, tile);
  return transform == Transform::kOutput ? evaluation.transposed() : evaluation;
}

}  // namespace simclr::cpu
