// A linear layer and its input gradient. The weights are packed once. A task multiplies a block of
// rows where they lie by some of the panels, and applies the epilogue while the tile is in cache.
#include "kernels/cpu/conv.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/linear_epilogue.h"
#include "kernels/cpu/row_parts.h"

namespace simclr::cpu {
namespace {

constexpr int kMostRows = 24 * kTileRows;
constexpr int kMostColumns = 256;
constexpr int64_t kStride = padded_stride(kMostColumns);

int words_a_row(const Tensor& tensor) { return tensor.shape.c / values_a_word(tensor.type); }

void reserve(Workers& workers, const Tensor& source, int columns) {
  workers.reserve(Panels::floats(words_a_row(source), columns), kMostRows * kStride);
}

Rows rows_of(const Tensor& weights) {
  return {address_of(weights, 0), weights.type, weights.shape.n, weights.shape.c, weights.shape.c};
}

// The tile's part of each tensor that is present.
void look_ahead(std::span<const Tensor> tensors, const ProductTile& tile, Lookahead& lookahead) {
  for (const Tensor& tensor : tensors) {
    if (!tensor) continue;
    const int64_t first = tile.first_row * tensor.shape.c + tile.first_column;
    Rows{address_of(tensor, first), tensor.type, tile.rows, tile.columns, tensor.shape.c}.add_to(
        lookahead);
  }
}

// `touched` are the tensors that the epilogue reads or writes.
template <class Operation>
void multiply(const Workers& workers, const Operation& op, const Tensor& source,
              const Panels& panels, int width, std::initializer_list<Tensor> touched) {
  const Blocks rows(source.shape.pixels(), kMostRows, kTileRows);
  const Blocks columns(width, kMostColumns, kWidestPanel);
  const int words = words_a_row(source);
  workers.for_each(rows.count * columns.count, [&](int64_t task, float* scratch) {
    const int64_t row_block = task / columns.count;
    const int64_t column_block = task % columns.count;
    const ProductTile tile{scratch,
                           kStride,
                           rows.first(row_block),
                           rows.length(row_block),
                           static_cast<int>(columns.first(column_block)),
                           columns.length(column_block)};
    const float* const b = panels.at(0, tile.first_column);
    Lookahead lookahead;
    look_ahead(touched, tile, lookahead);
    lookahead.pace(lookahead_steps(tile.rows, tile.columns, words));
    gemm({.m = tile.rows,
          .n = tile.columns,
          .k = words,
          .type = source.type,
          .a = source.as<float>() + tile.first_row * words,
          .a_stride_m = words,
          .b = b,
          .b_stride_k = panels.width,
          .b_stride_panel = panels.panel_stride(),
          .c = scratch,
          .c_stride_m = kStride,
          .b_ahead = panels.at(0, columns.first((task + 1) % columns.count)) - b,
          .lookahead = &lookahead});
    write_tile(op, tile);
  });
}

}  // namespace

void prepare(Workers& workers, const Linear& op) { reserve(workers, op.x, op.weights.shape.n); }

void run(Workers& workers, const Linear& op) {
  const Panels panels{workers.shared(), words_a_row(op.x)};
  pack_columns(workers, rows_of(op.weights), panels);
  multiply(workers, op, op.x, panels, op.weights.shape.n, {op.y, op.gelu, op.residual, op.sum});
}

void prepare(Workers& workers, const LinearInputGradient& op) {
  reserve(workers, op.dy, op.dx.shape.c);
}

void run(Workers& workers, const LinearInputGradient& op) {
  const Panels panels{workers.shared(), words_a_row(op.dy)};
  pack_rows(workers, rows_of(op.weights), panels);
  multiply(workers, op, op.dy, panels, op.dx.shape.c, {op.gelu_input, op.gelu_output, op.dx});
}

void prepare(Workers& workers, const BranchBackward& op) {
  workers.reserve(kMostRowParts * op.dy.shape.c, 0);
}

void run(Workers& workers, const BranchBackward& op) {
  const Blocks parts = row_parts(op.dy.shape.pixels());
  const size_t sums_a_part = op.layer_scale_gradient.size();
  workers.for_each(parts.count, [&](int64_t part, float*) {
    float* const sums = workers.shared() + part * sums_a_part;
    std::fill_n(sums, sums_a_part, 0.0F);
    scale_branch_gradient(op, parts.first(part), parts.length(part), sums);
  });
  if (sums_a_part > 0) add_parts(workers, workers.shared(), parts.count, op.layer_scale_gradient);
}

}  // namespace simclr::cpu
