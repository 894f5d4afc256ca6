// Grids and scratch sizes of every kernel but the convolutions. Plain arithmetic, without CUDA.
#pragma once

#include <cstddef>

#include "kernels/cuda/common.h"
#include "kernels/cuda/target.h"
#include "kernels/ops/op.h"

namespace simclr::cuda {

size_t channel_parts_bytes(int kinds, int channels, int parts);

// Nothing for one split, which is written in place.
size_t split_bytes(int splits, int64_t count);

// What one block of a kernel takes from a multiprocessor.
struct BlockNeeds {
  int threads = 0;
  int shared_bytes = 0;
  // The second of the kernel's __launch_bounds__: the compiler leaves registers for that many.
  int blocks_by_registers = 0;
};

// The blocks that one multiprocessor runs at once.
int resident_blocks(const Target& target, const BlockNeeds& block);

// Threads in a block of every kernel that uses tensor cores.
inline constexpr int kTileThreads = 128;

// Into how many pieces to cut a reduction of `steps` steps for each of `tiles` output tiles, so
// that the waves of `resident` blocks end soonest. A piece costs `overhead` steps beyond its own.
int choose_splits(int tiles, int steps, int overhead, int resident);

// ---- Passes over [pixels][channels] ----

inline constexpr int kSweepThreads = 256;

// A block is a table of `members` pixels by `columns` channel groups, so a thread keeps its
// channels, and their constants, while the grid strides over the pixels.
struct Sweep {
  int pixels = 0;
  int channels = 0;
  int columns = 0;
  int members = 0;
  int blocks_down = 0;
  int blocks_across = 0;
};

// `batch` is the number of pixels that a thread wants to have in flight.
Sweep plan_sweep(const Target& target, Shape shape, int batch = 1);

// The most that a sweep over this shape takes for its sums.
size_t sweep_scratch_bytes(const Target& target, Shape shape);

// ---- Loss ----

inline constexpr int kLossTile = 64;    // rows of a block, and columns of one of its steps
inline constexpr int kLossSlice = 128;  // of the width, held in shared memory at once

// A slice of the rows and one of the columns, each in two halves.
inline constexpr int kLossSharedBytes = 4 * kLossTile * kLossSlice * sizeof(Half);
inline constexpr size_t kLossSummaryBytes = 24;  // of a row in one split of the forward pass
inline constexpr BlockNeeds kLossForwardBlock{kTileThreads, kLossSharedBytes, 3};
inline constexpr BlockNeeds kLossBackwardBlock{kTileThreads, kLossSharedBytes, 2};

struct LossPlan {
  int row_tiles = 0;
  int column_tiles = 0;
  int slices = 0;
  int forward_splits = 0;  // of the columns
  int backward_splits = 0;
  size_t halves_bytes = 0;  // scratch starts with z in two halves, and the splits follow
  size_t scratch_bytes = 0;
};

LossPlan plan_loss(const Target& target, const LossShape& shape);

}  // namespace simclr::cuda
