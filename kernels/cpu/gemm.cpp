// A register tile of six rows by two vectors: twelve accumulators, two vectors of b and a
// broadcast of a fill AVX2's sixteen registers. One panel of b stays in L1 while the rows of a
// stream past it.
#include "kernels/cpu/gemm.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

int panel_width() { return 2 * hn::Lanes(Floats()); }

template <int kRows, bool kTransposed>
HWY_INLINE void gemm_tile(const GemmArgs& p, int size_k, const float* a, const float* b, float* c,
                          bool accumulate) {
  const Floats d;
  const size_t lanes = hn::Lanes(d);
  const int64_t a_stride_m = kTransposed ? 1 : p.a_stride_m;
  const int64_t a_stride_k = kTransposed ? p.a_stride_k : 1;
  const int64_t b_stride_k = p.b_stride_k;
  const int64_t b_stride_panel = p.b_stride_panel;
  const int64_t c_stride_m = p.c_stride_m;
  hn::Vec<Floats> left[kRows];
  hn::Vec<Floats> right[kRows];
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    left[row] = right[row] = hn::Zero(d);
    __builtin_prefetch(c + row * c_stride_m, 1);
  }
#pragma GCC unroll 4
  for (int k = 0; k < size_k; ++k, a += a_stride_k, b += b_stride_k) {
    const auto b_left = hn::LoadU(d, b);
    const auto b_right = hn::LoadU(d, b + lanes);
    __builtin_prefetch(b + b_stride_panel, 0, 2);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const auto value = hn::Set(d, a[row * a_stride_m]);
      left[row] = hn::MulAdd(value, b_left, left[row]);
      right[row] = hn::MulAdd(value, b_right, right[row]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row, c += c_stride_m) {
    if (accumulate) {
      left[row] = hn::Add(left[row], hn::LoadU(d, c));
      right[row] = hn::Add(right[row], hn::LoadU(d, c + lanes));
    }
    hn::StoreU(left[row], d, c);
    hn::StoreU(right[row], d, c + lanes);
  }
}

// Takes as many tiles of kRows as fit, and hands the remaining rows on to a smaller tile.
template <int kRows, bool kTransposed>
void gemm_panel(const GemmArgs& p, int rows, int size_k, const float* a, const float* b, float* c,
                bool accumulate) {
  // Eight rows go faster as four and four: two rows cannot hide the latency of a multiply-add.
  for (; rows >= kRows && (kRows != kTileRows || rows != 8); rows -= kRows) {
    gemm_tile<kRows, kTransposed>(p, size_k, a, b, c, accumulate);
    a += kRows * p.a_stride_m;
    c += kRows * p.c_stride_m;
  }
  if constexpr (kRows > 1) {
    constexpr int kSmaller = kRows == kTileRows ? 4 : kRows / 2;
    if (rows > 0) gemm_panel<kSmaller, kTransposed>(p, rows, size_k, a, b, c, accumulate);
  }
}

void gemm(const GemmArgs& p) {
  const int width = panel_width();
  const auto run = p.a_stride_k == 1 ? gemm_panel<kTileRows, false> : gemm_panel<kTileRows, true>;
  const Blocks k_blocks(p.k, 256);
  for (int block = 0; block < k_blocks.count; ++block) {
    const int64_t k = k_blocks.first(block);
    const float* b = p.b + k * p.b_stride_k;
    for (int column = 0; column < p.n; column += width, b += p.b_stride_panel) {
      run(p, p.m, k_blocks.length(block), p.a + k * p.a_stride_k, b, p.c + column,
          p.accumulate || block > 0);
    }
  }
}

void pack_block(const StridedMatrix& m, float* out, int64_t panel_stride) {
  constexpr int kWidth = 2 * hn::MaxLanes(Floats());
  for (int column = 0; column < m.columns; column += kWidth, out += panel_stride) {
    const int used = std::min(kWidth, m.columns - column);
    const float* in = m.data + column * m.column_stride;
    for (int k = 0; k < m.size_k; ++k, in += m.k_stride) {
      float* row = out + k * kWidth;
      if (used == kWidth && m.column_stride == 1) {
        std::memcpy(row, in, kWidth * sizeof(float));
        continue;
      }
#pragma GCC unroll 16
      for (int j = 0; j < kWidth; ++j) row[j] = j < used ? in[j * m.column_stride] : 0;
    }
  }
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(panel_width);
HWY_EXPORT(gemm);
HWY_EXPORT(pack_block);

int panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width)(); }

void gemm(const GemmArgs& args) { HWY_DYNAMIC_DISPATCH(gemm)(args); }

void pack(const Workers& workers, const StridedMatrix& matrix, const Panels& panels,
          int64_t first_k) {
  // Blocks are long in the direction in which the source is contiguous.
  const bool by_rows = matrix.column_stride == 1;
  const Blocks k_blocks(matrix.size_k, by_rows ? 16 : 1024);
  const Blocks columns(matrix.columns, by_rows ? 1024 : kWidestPanel, kWidestPanel);
  workers.for_each(k_blocks.count * columns.count, [&](int64_t task, float*) {
    const int64_t k = k_blocks.first(task % k_blocks.count);
    const int64_t column = columns.first(task / k_blocks.count);
    StridedMatrix block = matrix;
    block.data += k * matrix.k_stride + column * matrix.column_stride;
    block.size_k = k_blocks.length(task % k_blocks.count);
    block.columns = columns.length(task / k_blocks.count);
    HWY_DYNAMIC_DISPATCH(pack_block)(block, panels.at(first_k + k, column), panels.panel_stride());
  });
}

}  // namespace simclr::cpu
#endif
