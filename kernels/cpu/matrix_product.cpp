// The fp32 matrix product. A task makes one block of c in its own memory, since gemm() writes whole
// vectors, and packs each piece of b just before it multiplies by it. The next piece is
// prefetched meanwhile.
#include "kernels/cpu/panels.h"

namespace simclr::cpu {
namespace {

// Enough rows to pay for packing b, and few enough columns to leave tasks for many threads. A
// product that has tasks to spare takes twice the rows.
constexpr int kUsualRows = 44 * kTileRows;
constexpr int kMostRows = 2 * kUsualRows;
constexpr int kEnoughTasks = 96;
constexpr int kColumns = 2 * kWidestPanel;
constexpr int kBlockStride = padded_stride(kColumns);

Rows rows_of(const Matrix& matrix) {
  return {reinterpret_cast<const std::byte*>(matrix.data), DType::kF32, matrix.rows, matrix.columns,
          matrix.stride};
}

// pack_rows() for any number of columns.
void pack_ragged_rows(const Matrix& b, const Panels& panels) {
  const int whole = b.columns / 4 * 4;
  if (whole < b.columns) std::fill_n(panels.data, Panels::floats(b.rows, b.columns), 0.0F);
  pack_rows(rows_of(b.column_range(0, whole)), panels.data, panels.width, panels.panel_stride());
  for (int j = whole; j < b.columns; ++j) {
    const int place = j % panels.width;
    for (int k = 0; k < b.rows; ++k) panels.at(k, j - place)[place] = b.data[k * b.stride + j];
  }
}

// `op` has at most kMostRows rows and kColumns columns of c.
void multiply_block(const MatrixProduct& op, float* scratch) {
  float* block = scratch + Panels::floats(kMostK, kColumns);
  const Blocks pieces(op.a.columns, kMostK, kWidestVector);
  const auto piece_of_b = [&](int64_t piece) {
    const int first = pieces.first(piece);
    const int length = pieces.length(piece);
    return op.transposes_b ? op.b.column_range(first, length) : op.b.row_range(first, length);
  };
  for (int64_t piece = 0; piece < pieces.count; ++piece) {
    const int first = pieces.first(piece);
    const int length = pieces.length(piece);
    const Panels panels{scratch, length};
    if (op.transposes_b) {
      pack_columns(rows_of(piece_of_b(piece)), panels);
    } else {
      pack_ragged_rows(piece_of_b(piece), panels);
    }
    Lookahead next;
    if (piece + 1 < pieces.count) rows_of(piece_of_b(piece + 1)).add_to(next);
    next.pace(lookahead_steps(op.c.rows, op.c.columns, length));
    gemm({.m = op.c.rows,
          .n = op.c.columns,
          .k = length,
          .a = op.a.data + first,
          .a_stride_m = op.a.stride,
          .b = panels.data,
          .b_stride_k = panels.width,
          .b_stride_panel = panels.panel_stride(),
          .c = block,
          .c_stride_m = kBlockStride,
          .accumulate = piece > 0,
          .lookahead = &next});
  }
  const float scale = op.scale;
  for (int i = 0; i < op.c.rows; ++i, block += kBlockStride) {
    float* c = op.c.data + i * op.c.stride;
#pragma omp simd
    for (int j = 0; j < op.c.columns; ++j) c[j] = scale * block[j];
  }
}

}  // namespace

void prepare(Workers& workers, const MatrixProduct& /*op*/) {
  workers.reserve(0, Panels::floats(kMostK, kColumns) + kMostRows * kBlockStride);
}

void run(Workers& workers, const MatrixProduct& op) {
  prepare(workers, op);
  const Blocks across(op.c.columns, kColumns, kWidestPanel);
  const bool is_large = divide_up(op.c.rows, kMostRows) * across.count >= kEnoughTasks;
  const Blocks down(op.c.rows, is_large ? kMostRows : kUsualRows, kTileRows);
  workers.for_each(down.count * across.count, [&](int64_t task, float* scratch) {
    const int row = down.first(task / across.count);
    const int rows = down.length(task / across.count);
    const int column = across.first(task % across.count);
    const int columns = across.length(task % across.count);
    multiply_block(
        {op.a.row_range(row, rows),
         op.transposes_b ? op.b.row_range(column, columns) : op.b.column_range(column, columns),
         op.transposes_b, op.scale, op.c.row_range(row, rows).column_range(column, columns)},
        scratch);
  });
}

}  // namespace simclr::cpu
