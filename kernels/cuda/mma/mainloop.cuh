// The main loop of the convolutions: one block multiplies two operands into a tile of float sums,
// 32 of the depth at a time.
//
// Four warps each hold 64 or 32 rows by 64 columns. A loader says where the operands are:
//
//   Source left(int pass) const, right(int pass) const   this thread's chunks of the next step
//   void advance()                                       on to the step after it
#pragma once

#include <type_traits>

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/mma/tensor_core.cuh"

namespace simclr::cuda {

template <TileKind kKind>
using TileConstant = std::integral_constant<TileKind, kKind>;

template <class InstructionSet, TileKind kKind, Rows kLeftRows, Rows kRightRows>
class TileProduct {
  template <int kExtent, Rows kRowsOver>
  using OperandTile =
      std::conditional_t<kRowsOver == Rows::kExtent, SharedTile<kExtent, kStepDepth / kGroup>,
                         SharedTile<kStepDepth, kExtent / kGroup>>;

 public:
  using Instructions = InstructionSet;
  static constexpr int kRows = tile_size(kKind).rows;
  static constexpr int kColumns = tile_size(kKind).columns;
  static constexpr int kResident =
      tile_block(kKind, !Instructions::kAsynchronous).blocks_by_registers;
  static constexpr int kWarpsAcross = kColumns / Slab::kColumns;
  static constexpr int kWarpsDown = kTileWarps / kWarpsAcross;
  static constexpr int kWarpRows = kRows / kWarpsDown;
  static constexpr int kDown = kWarpRows / kFragmentSide;
  static constexpr int kAcross = Slab::kAccumulators;

  using LeftTile = OperandTile<kRows, kLeftRows>;
  using RightTile = OperandTile<kColumns, kRightRows>;
  static constexpr int kStages = pipeline_stages(!Instructions::kAsynchronous);
  static constexpr int kStageBytes = LeftTile::kBytes + RightTile::kBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static_assert(kSharedBytes == tile_block(kKind, !Instructions::kAsynchronous).shared_bytes);

  static SIMCLR_DEVICE int warp_down() { return warp_index() / kWarpsAcross; }
  static SIMCLR_DEVICE int first_warp_row() { return warp_down() * kWarpRows; }
  static SIMCLR_DEVICE int first_warp_column() {
    return warp_index() % kWarpsAcross * Slab::kColumns;
  }

  SIMCLR_DEVICE TileProduct()
      : left_reader_(first_warp_row()), right_reader_(first_warp_column()) {}

  // When this returns, the whole block has finished with shared memory.
  template <class Loader>
  SIMCLR_DEVICE void run(Loader& loader, int steps) {
    if (steps == 0) return;
    if constexpr (Instructions::kAsynchronous) {
      run_with_asynchronous_copies(loader, steps);
    } else {
      run_through_registers(loader, steps);
    }
  }

  Accumulator sums[kDown][kAcross] = {};

 private:
  // Half of a step.
  struct Fragments {
    Fragment left[kDown];
    Fragment right[kAcross];
  };

  SIMCLR_DEVICE void read(Fragments& fragments, uint32_t stage, int half) const {
#pragma unroll
    for (int down = 0; down < kDown; ++down) {
      left_reader_.read(fragments.left[down], stage, down, half);
    }
#pragma unroll
    for (int across = 0; across < kAcross; ++across) {
      right_reader_.read(fragments.right[across], stage + LeftTile::kBytes, across, half);
    }
  }

  SIMCLR_DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int down = 0; down < kDown; ++down) {
#pragma unroll
      for (int across = 0; across < kAcross; ++across) {
        sums[down][across].template add_product<Instructions>(fragments.left[down],
                                                              fragments.right[across]);
      }
    }
  }

  static SIMCLR_DEVICE uint32_t stage_after(uint32_t stage) {
    return stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
  }

  template <class Loader>
  static SIMCLR_DEVICE void start_step(Loader& loader, uint32_t stage) {
    start_tile_copy<LeftTile>(stage, [&](int pass) { return loader.left(pass); });
    start_tile_copy<RightTile>(stage + LeftTile::kBytes,
                               [&](int pass) { return loader.right(pass); });
    loader.advance();
  }

  // The one barrier of a step is in its middle, where both halves are in registers: it frees this
  // stage for a new copy and publishes the next. Fragments are read half a step before their use.
  template <bool kRefill, class Loader>
  SIMCLR_DEVICE void asynchronous_step(Loader& loader, Fragments& first, uint32_t& stage,
                                       bool is_last) {
    Fragments second;
    read(second, stage, 1);
    multiply(first);
    ptx::wait_for_copies<kStages - 2>();
    __syncthreads();
    if (!is_last) read(first, stage_after(stage), 0);
    if constexpr (kRefill) start_step(loader, stage);
    ptx::commit_copies();
    multiply(second);
    stage = stage_after(stage);
  }

  template <class Loader>
  SIMCLR_DEVICE void run_with_asynchronous_copies(Loader& loader, int steps) {
#pragma unroll 1
    for (int step = 0; step < kStages; ++step) {
      if (step < steps) start_step(loader, step * kStageBytes);
      ptx::commit_copies();
    }
    ptx::wait_for_copies<kStages - 1>();
    __syncthreads();
    Fragments first;
    uint32_t stage = 0;
    read(first, stage, 0);
    // Two loops, so that the long one has no branch and its copies mingle with the products.
#pragma unroll 1
    for (; steps > kStages; --steps) asynchronous_step<true>(loader, first, stage, false);
#pragma unroll 1
    for (; steps > 0; --steps) asynchronous_step<false>(loader, first, stage, steps == 1);
  }

  template <class Loader>
  SIMCLR_DEVICE void run_through_registers(Loader& loader, int steps) {
    StagedTile<LeftTile> left;
    StagedTile<RightTile> right;
    const auto fetch = [&] {
      left.fetch([&](int pass) { return loader.left(pass); });
      right.fetch([&](int pass) { return loader.right(pass); });
      loader.advance();
    };
    fetch();
#pragma unroll 1
    for (uint32_t stage = 0; steps > 0; --steps, stage = stage_after(stage)) {
      left.store(stage);
      right.store(stage + LeftTile::kBytes);
      __syncthreads();
      if (steps > 1) fetch();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Fragments fragments;
        read(fragments, stage, half);
        multiply(fragments);
      }
    }
    __syncthreads();
  }

  FragmentReader<LeftTile, Side::kLeft, kLeftRows> left_reader_;
  FragmentReader<RightTile, Side::kRight, kRightRows> right_reader_;
};

}  // namespace simclr::cuda
