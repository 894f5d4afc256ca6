// The single-threaded matrix product under every convolution and the loss.
#pragma once

#include <cstdint>

#include "kernels/cpu/workers.h"

namespace simclr::cpu {

// Rows of the register tile. Blocks of rows are best a multiple of it.
inline constexpr int kTileRows = 6;
// Columns of the register tile: two vectors of the instruction set in use.
int panel_width();
inline constexpr int kWidestPanel = 32;

// c (+)= a b. Rows of b and c are read and written up to a multiple of the panel width.
struct Product {
  int rows = 0;
  int columns = 0;
  int depth = 0;
  // a[row, k] is at a + row * a_row + k * a_depth; one of the two strides is 1.
  const float* a = nullptr;
  int64_t a_row = 1;
  int64_t a_depth = 1;
  // b[k, column] is at b + k * b_depth + column / width * b_panel + column % width.
  const float* b = nullptr;
  int64_t b_depth = 0;
  int64_t b_panel = 0;
  float* c = nullptr;
  int64_t c_row = 0;
  bool accumulate = false;
};

void multiply(const Product& product);

// A right-hand operand in panels: [columns / width][depth][width], padded with zeros.
struct Panels {
  float* data = nullptr;
  int64_t depth = 0;
  int width = panel_width();

  static int64_t floats(int64_t depth, int64_t columns) {
    return depth * round_up(columns, kWidestPanel);
  }
  int64_t panel_stride() const { return depth * width; }
  // `column` is a multiple of the width.
  float* at(int64_t k, int64_t column) const { return data + column * depth + k * width; }
};

struct StridedMatrix {
  const float* data = nullptr;
  int depth = 0;
  int columns = 0;
  int64_t depth_stride = 1;
  int64_t column_stride = 1;
};

// Fills rows [first_k, first_k + matrix.depth) of the panels.
void pack(const Workers& workers, const StridedMatrix& matrix, const Panels& panels,
          int64_t first_k = 0);

}  // namespace simclr::cpu
