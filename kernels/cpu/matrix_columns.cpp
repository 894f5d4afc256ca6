// Passes over an fp32 matrix that have sums or constants for each column. A task is one tile, and
// works out its columns' constants itself. These are bound by memory, so the build's baseline
// instruction set will do.
#include "kernels/cpu/workers.h"
#include "kernels/math/standardize.h"

namespace simclr::cpu {
namespace {

constexpr int kTileHeight = 128;
constexpr int kTileWidth = 512;

struct Tile {
  int band;  // which row of tiles it is in
  int first_row;
  int rows;
  int first_column;
  int columns;

  float* row(const Matrix& matrix, int i) const {
    return matrix.data + (first_row + i) * matrix.stride + first_column;
  }
};

Blocks bands_of(const Matrix& matrix) { return {matrix.rows, kTileHeight}; }

template <class Visit>
void for_each_tile(const Workers& workers, const Matrix& matrix, const Visit& visit) {
  const Blocks down = bands_of(matrix);
  const Blocks across(matrix.columns, kTileWidth, 16);
  workers.for_each(down.count * across.count, [&](int64_t task, float*) {
    const int band = task / across.count;
    const int strip = task % across.count;
    visit(Tile{band, static_cast<int>(down.first(band)), down.length(band),
               static_cast<int>(across.first(strip)), across.length(strip)});
  });
}

// Writes value(i, j) to row i and column j of the tile. It may read that element of `out`.
template <class Value>
void fill_tile(const Tile tile, const Matrix out, const Value value) {
  for (int i = 0; i < tile.rows; ++i) {
    float* row = tile.row(out, i);
#pragma omp simd
    for (int j = 0; j < tile.columns; ++j) row[j] = value(i, j);
  }
}

std::span<double> band_sums(Workers& workers, const ColumnSums& op) {
  return workers.partial_sums(bands_of(op.a).count * 2 * op.a.columns);
}

}  // namespace

void run(Workers& workers, const ScaleMatrix& op) {
  const float scale = op.scale * (op.state == nullptr ? 1 : op.state->loss_scale);
  for_each_tile(workers, op.out, [&](const Tile tile) {
    fill_tile(tile, op.out, [=, in = op.in](int i, int j) { return scale * tile.row(in, i)[j]; });
  });
}

void prepare(Workers& workers, const ColumnSums& op) { band_sums(workers, op); }

void run(Workers& workers, const ColumnSums& op) {
  const int64_t count = 2 * op.a.columns;
  const std::span<double> parts = band_sums(workers, op);
  for_each_tile(workers, op.a, [&](const Tile tile) {
    double* sums = &parts[tile.band * count + tile.first_column];
    double* products = sums + op.a.columns;
    for (int i = 0; i < tile.rows; ++i) {
      const float* a = tile.row(op.a, i);
      const float* b = tile.row(op.b, i);
#pragma omp simd
      for (int j = 0; j < tile.columns; ++j) {
        sums[j] += a[j];
        products[j] += double{a[j]} * b[j];
      }
    }
  });
  std::copy_n(parts.begin(), count, op.sums.begin());
  for (size_t first = count; first < parts.size(); first += count) {
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) op.sums[j] += parts[first + j];
  }
}

void run(Workers& workers, const Standardize& op) {
  const ColumnMeans means{op.sums.data(), op.x.columns, 1 / op.count};
  for_each_tile(workers, op.out, [&](const Tile tile) {
    float mean[kTileWidth];
    float scale[kTileWidth];
    for (int j = 0; j < tile.columns; ++j) {
      const int column = tile.first_column + j;
      mean[j] = static_cast<float>(means.of_values(column));
      scale[j] = op.scales ? means.invstd(column) : 1;
      if (tile.band == 0 && !op.running_mean.empty()) {
        update_running(means.moments(column), op.count, op.running_mean[column],
                       op.running_variance[column]);
      }
    }
    fill_tile(tile, op.out, [&, tile, x = op.x](int i, int j) {
      return (tile.row(x, i)[j] - mean[j]) * scale[j];
    });
  });
}

void run(Workers& workers, const StandardizeBackward& op) {
  const ColumnMeans means{op.sums.data(), op.dx.columns, 1 / op.count};
  const ColumnMeans gradient_means{op.gradient_sums.data(), op.dx.columns, 1 / op.count};
  for_each_tile(workers, op.dx, [&](const Tile tile) {
    float mean[kTileWidth];
    float slope[kTileWidth];
    float scale[kTileWidth];
    for (int j = 0; j < tile.columns; ++j) {
      mean[j] = static_cast<float>(gradient_means.of_values(tile.first_column + j));
      slope[j] = static_cast<float>(gradient_means.of_products(tile.first_column + j));
      scale[j] = means.invstd(tile.first_column + j);
    }
    fill_tile(tile, op.dx, [&, tile, g = op.gradient, out = op.out](int i, int j) {
      return (tile.row(g, i)[j] - mean[j] - tile.row(out, i)[j] * slope[j]) * scale[j];
    });
  });
}

void run(Workers& workers, const DecorrelationGradient& op) {
  const float scale = op.state->loss_scale;
  for_each_tile(workers, op.gradient, [&](const Tile tile) {
    DecorrelationTerms terms[kTileWidth];
    for (int j = 0; j < tile.columns; ++j)
      terms[j] = decorrelation_terms(op.rule, op.sums, tile.first_column + j);
    fill_tile(tile, op.gradient,
              [&, tile, scale, p = op.product, x = op.own, y = op.other](int i, int j) {
                return scale *
                       (terms[j].product * tile.row(p, i)[j] + terms[j].own * tile.row(x, i)[j] +
                        terms[j].other * tile.row(y, i)[j] + terms[j].constant);
              });
  });
}

}  // namespace simclr::cpu
