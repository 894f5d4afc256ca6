// The main loop of the loss: the products z_i . z_j of 64 rows with 64 columns, on tensor cores.
//
// A low temperature magnifies any rounding of z, so each factor is the sum of two fp16 numbers, 22
// bits in all, and a product is high * high + high * low + low * high. Factors are first scaled by
// a power of two that keeps the low halves clear of fp16's subnormals.
//
// A block has 64 owned rows, 16 to a warp, and walks over its split (blockIdx.y) of the columns, 64
// at a time. Shared memory holds 128 of the width for the rows and for the columns.
#pragma once

#include "kernels/cuda/mma/tensor_core.cuh"
#include "kernels/cuda/plan.h"
#include "kernels/math/contrastive.h"

namespace simclr::cuda {

inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kUnitScale = 4096;  // for values of at most 2

using SliceTile = SharedTile<kLossTile, kLossSlice / kGroup>;
inline constexpr int kRowsStart = 0;  // the high halves, then the low ones
inline constexpr int kColumnsStart = 2 * SliceTile::kBytes;
static_assert(kLossSharedBytes == 4 * SliceTile::kBytes);
inline constexpr int kScoreFragments = kLossTile / kFragmentSide;

struct LossProblem {
  LossShape shape;
  const Half* halves;  // [2][rows][width]
  int slices;
  int column_tiles;
  const float* temperature;
  const int32_t* labels;  // or null
  bool positives_in_denominator;

  // From a product of scaled vectors to s in units of log 2.
  SIMCLR_DEVICE float to_log2() const { return kLog2E / (kUnitScale * kUnitScale) / *temperature; }
  // Rows past the end get the last one's class.
  SIMCLR_DEVICE int32_t row_class(int row) const {
    return class_of(labels, min(row, shape.rows - 1));
  }
};

struct Halves {
  uint32_t high;
  uint32_t low;
};

SIMCLR_DEVICE Halves split_pair(float first, float second) {
  const uint32_t high = ptx::pack(Half{}, first * kUnitScale, second * kUnitScale);
  const float2 rounded = ptx::unpack(Half{}, high);
  return {high, ptx::pack(Half{}, first * kUnitScale - rounded.x, second * kUnitScale - rounded.y)};
}

// In a real loop over strips: unrolled, its addresses would crowd the sums out of the registers.
template <class Instructions>
SIMCLR_DEVICE void copy_slice(const LossProblem& problem, uint32_t start, int first_row,
                              int slice) {
  using Strip = SharedTile<kLossTile / 2, SliceTile::kChunks>;
  const LossShape& shape = problem.shape;
  const int column = slice * kLossSlice + Strip::own_chunk() * kGroup;
#pragma unroll 1
  for (int strip = 0; strip < 4; ++strip) {
    const auto source = [&](int pass) {
      const int row = first_row + strip % 2 * Strip::kRows + Strip::own_row(pass);
      return Source{problem.halves + (int64_t{strip / 2 * shape.rows + row} * shape.width + column),
                    row < shape.rows && column < shape.width};
    };
    if constexpr (Instructions::kHasCpAsync) {
      start_tile_copy<Strip>(start + strip * Strip::kBytes, source);
    } else {
      StagedTile<Strip> staged;
      staged.fetch(source);
      staged.store(start + strip * Strip::kBytes);
    }
  }
}

struct SplitFragment {
  Fragment high;
  Fragment low;

  template <class Reader>
  SIMCLR_DEVICE void read(const Reader& reader, uint32_t start, int mn, int k) {
    reader.read(high, start, mn, k);
    reader.read(low, start + SliceTile::kBytes, mn, k);
  }
};

template <class Instructions>
SIMCLR_DEVICE void mma(Accumulator& sum, const SplitFragment& a, const SplitFragment& b) {
  sum.mma<Instructions, Half>(a.low, b.high);
  sum.mma<Instructions, Half>(a.high, b.low);
  sum.mma<Instructions, Half>(a.high, b.high);
}

// Tensor cores cut their sums off instead of rounding, a bias that grows with every product. So
// they make only short sums, and ordinary additions keep the long ones.
SIMCLR_DEVICE void add_rounded(Accumulator& sum, const Accumulator& term) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.values[i / 4][i % 4] += term.values[i / 4][i % 4];
}

// A block's walk over the columns, and a thread's place in each tile of scores.
struct ColumnWalk {
  int first_row;  // of the block, among all rows
  int first_tile;
  int end_tile;

  SIMCLR_DEVICE explicit ColumnWalk(const LossProblem& problem) {
    const int share = divide_up(problem.column_tiles, static_cast<int>(gridDim.y));
    first_row = problem.shape.first_owned + static_cast<int>(blockIdx.x) * kLossTile;
    first_tile = static_cast<int>(blockIdx.y) * share;
    end_tile = min(problem.column_tiles, first_tile + share);
  }

  // A thread has two rows, and two neighbouring columns in each of eight groups.
  SIMCLR_DEVICE int row(int which) const {
    return first_row + warp_index() * kFragmentSide + lane_index() / 4 + 8 * which;
  }
  static SIMCLR_DEVICE int column(int tile, int group) {
    return tile * kLossTile + group * kGroup + lane_index() % 4 * 2;
  }

  // Whether the tile may hold a row's own column, a positive, or columns past the end.
  SIMCLR_DEVICE bool is_special(const LossProblem& problem, int tile) const {
    const int first = tile * kLossTile;
    return problem.labels != nullptr || first + kLossTile > problem.shape.rows ||
           (first < first_row + kLossTile && first_row < first + kLossTile);
  }
};

// Adds one tile's products to `scores`, and leaves the columns' `last_slice` in shared memory.
template <class Instructions>
SIMCLR_DEVICE void score_tile(const LossProblem& problem, const ColumnWalk& walk, int tile,
                              int last_slice, Accumulator (&scores)[kScoreFragments]) {
  const FragmentReader<SliceTile, Operand::kA, Major::kK> rows(warp_index() * kFragmentSide);
  const FragmentReader<SliceTile, Operand::kB, Major::kK> columns(0);
#pragma unroll 1
  for (int turn = problem.slices - 1; turn >= 0; --turn) {
    const int slice = last_slice - turn + (last_slice < turn ? problem.slices : 0);
    __syncthreads();
    if (problem.slices > 1 || tile == walk.first_tile) {
      copy_slice<Instructions>(problem, kRowsStart, walk.first_row, slice);
    }
    copy_slice<Instructions>(problem, kColumnsStart, tile * kLossTile, slice);
    if constexpr (Instructions::kHasCpAsync) {
      ptx::cp_async_commit();
      ptx::cp_async_wait<0>();
    }
    __syncthreads();
    const int size_k = min(kLossSlice, problem.shape.width - slice * kLossSlice);
#pragma unroll 1
    for (int k = 0; k * kFragmentSide < size_k; ++k) {
      SplitFragment a;
      a.read(rows, kRowsStart, 0, k);
#pragma unroll
      for (int across = 0; across < kScoreFragments; ++across) {
        SplitFragment b;
        b.read(columns, kColumnsStart, across, k);
        Accumulator term = {};
        mma<Instructions>(term, a, b);
        add_rounded(scores[across], term);
      }
    }
  }
}

}  // namespace simclr::cuda
