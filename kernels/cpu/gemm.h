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

// c[m, n] (+)= a[m, k] b[k, n]. Rows of b and c are read and written up to a multiple of the panel
// width.
struct GemmArgs {
  int m = 0;
  int n = 0;
  int k = 0;
  // a[i, p] is at a + i * a_stride_m + p * a_stride_k; one of the two strides is 1.
  const float* a = nullptr;
  int64_t a_stride_m = 1;
  int64_t a_stride_k = 1;
  // b[p, j] is at b + p * b_stride_k + j / width * b_stride_panel + j % width.
  const float* b = nullptr;
  int64_t b_stride_k = 0;
  int64_t b_stride_panel = 0;
  float* c = nullptr;
  int64_t c_stride_m = 0;
  bool accumulate = false;
};

void gemm(const GemmArgs& args);

// A packed b operand: [N / width][K][width], padded with zeros.
struct Panels {
  float* data = nullptr;
  int64_t size_k = 0;
  int width = panel_width();

  static int64_t floats(int64_t size_k, int64_t columns) {
    return size_k * round_up(columns, kWidestPanel);
  }
  int64_t panel_stride() const { return size_k * width; }
  // `column` is a multiple of the width.
  float* at(int64_t k, int64_t column) const { return data + column * size_k + k * width; }
};

struct StridedMatrix {
  const float* data = nullptr;
  int size_k = 0;
  int columns = 0;
  int64_t k_stride = 1;
  int64_t column_stride = 1;
};

// Fills rows [first_k, first_k + matrix.size_k) of the panels.
void pack(const Workers& workers, const StridedMatrix& matrix, const Panels& panels,
          int64_t first_k = 0);

}  // namespace simclr::cpu
