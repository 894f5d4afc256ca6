// The elementwise work around a linear layer's products, on the calling thread.
#pragma once

#include "kernels/ops/linear.h"

namespace simclr::cpu {

// A finished block of a product, and its place in the whole result.
struct ProductTile {
  const float* values;
  int64_t stride;
  int64_t first_row;
  int rows;
  int first_column;
  int columns;
};

// These apply the operation's epilogue to the tile, and store its outputs.
void write_tile(const Linear& op, const ProductTile& tile);
void write_tile(const LinearInputGradient& op, const ProductTile& tile);

// The backward pass of the residual epilogue. With a layer scale, these rows' share of its gradient
// is added to `sums`.
void scale_branch_gradient(const BranchBackward& op, int64_t first_row, int rows, float* sums);

}  // namespace simclr::cpu
