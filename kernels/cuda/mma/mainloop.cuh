// The main loop of the convolutions: one block multiplies two operands into a tile of float sums,
// in steps of 32 along K.
//
// Four warps each hold 64 or 32 rows by 64 columns. A loader says where the operands are:
//
//   Source a(int pass) const, b(int pass) const   this thread's chunks of the next step
//   void advance()                                on to the step after it
#pragma once

#include <type_traits>

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/mma/tensor_core.cuh"

namespace simclr::cuda {

template <TileKind kKind>
using TileConstant = std::integral_constant<TileKind, kKind>;

template <class InstructionSet, TileKind kKind, Major kMajorA, Major kMajorB>
class GemmMainloop {
  template <int kMN, Major kMajor>
  using OperandTile = std::conditional_t<kMajor == Major::kK, SharedTile<kMN, kTileK / kGroup>,
                                         SharedTile<kTileK, kMN / kGroup>>;

 public:
  using Instructions = InstructionSet;
  static constexpr int kRows = tile_size(kKind).rows;
  static constexpr int kColumns = tile_size(kKind).columns;
  static constexpr int kResident =
      tile_block(kKind, !Instructions::kHasCpAsync).blocks_by_registers;
  static constexpr int kWarpsAcross = kColumns / EpilogueTile::kColumns;
  static constexpr int kWarpsDown = kTileWarps / kWarpsAcross;
  static constexpr int kWarpRows = kRows / kWarpsDown;
  static constexpr int kDown = kWarpRows / kFragmentSide;
  static constexpr int kAcross = EpilogueTile::kAccumulators;

  using TileA = OperandTile<kRows, kMajorA>;
  using TileB = OperandTile<kColumns, kMajorB>;
  static constexpr int kStages = pipeline_stages(!Instructions::kHasCpAsync);
  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static_assert(kSharedBytes == tile_block(kKind, !Instructions::kHasCpAsync).shared_bytes);

  static SIMCLR_DEVICE int warp_down() { return warp_index() / kWarpsAcross; }
  static SIMCLR_DEVICE int first_warp_row() { return warp_down() * kWarpRows; }
  static SIMCLR_DEVICE int first_warp_column() {
    return warp_index() % kWarpsAcross * EpilogueTile::kColumns;
  }

  SIMCLR_DEVICE GemmMainloop() : a_reader_(first_warp_row()), b_reader_(first_warp_column()) {}

  // When this returns, the whole block has finished with shared memory.
  template <class Loader>
  SIMCLR_DEVICE void run(Loader& loader, int steps) {
    if (steps == 0) return;
    if constexpr (Instructions::kHasCpAsync) {
      run_with_asynchronous_copies(loader, steps);
    } else {
      run_through_registers(loader, steps);
    }
  }

  Accumulator sums[kDown][kAcross] = {};

 private:
  // Half of a step.
  struct Fragments {
    Fragment a[kDown];
    Fragment b[kAcross];
  };

  SIMCLR_DEVICE void read(Fragments& fragments, uint32_t stage, int half) const {
#pragma unroll
    for (int down = 0; down < kDown; ++down) {
      a_reader_.read(fragments.a[down], stage, down, half);
    }
#pragma unroll
    for (int across = 0; across < kAcross; ++across) {
      b_reader_.read(fragments.b[across], stage + TileA::kBytes, across, half);
    }
  }

  SIMCLR_DEVICE void mma(const Fragments& fragments) {
#pragma unroll
    for (int down = 0; down < kDown; ++down) {
#pragma unroll
      for (int across = 0; across < kAcross; ++across) {
        sums[down][across].template mma<Instructions>(fragments.a[down], fragments.b[across]);
      }
    }
  }

  static SIMCLR_DEVICE uint32_t stage_after(uint32_t stage) {
    return stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
  }

  template <class Loader>
  static SIMCLR_DEVICE void start_step(Loader& loader, uint32_t stage) {
    start_tile_copy<TileA>(stage, [&](int pass) { return loader.a(pass); });
    start_tile_copy<TileB>(stage + TileA::kBytes, [&](int pass) { return loader.b(pass); });
    loader.advance();
  }

  // The one barrier of a step is in its middle, where both halves are in registers: it frees this
  // stage for a new copy and publishes the next. Fragments are read half a step before their use.
  template <bool kRefill, class Loader>
  SIMCLR_DEVICE void asynchronous_step(Loader& loader, Fragments& first, uint32_t& stage,
                                       bool is_last) {
    Fragments second;
    read(second, stage, 1);
    mma(first);
    ptx::cp_async_wait<kStages - 2>();
    __syncthreads();
    if (!is_last) read(first, stage_after(stage), 0);
    if constexpr (kRefill) start_step(loader, stage);
    ptx::cp_async_commit();
    mma(second);
    stage = stage_after(stage);
  }

  template <class Loader>
  SIMCLR_DEVICE void run_with_asynchronous_copies(Loader& loader, int steps) {
#pragma unroll 1
    for (int step = 0; step < kStages; ++step) {
      if (step < steps) start_step(loader, step * kStageBytes);
      ptx::cp_async_commit();
    }
    ptx::cp_async_wait<kStages - 1>();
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
    StagedTile<TileA> a;
    StagedTile<TileB> b;
    const auto fetch = [&] {
      a.fetch([&](int pass) { return loader.a(pass); });
      b.fetch([&](int pass) { return loader.b(pass); });
      loader.advance();
    };
    fetch();
#pragma unroll 1
    for (uint32_t stage = 0; steps > 0; --steps, stage = stage_after(stage)) {
      a.store(stage);
      b.store(stage + TileA::kBytes);
      __syncthreads();
      if (steps > 1) fetch();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Fragments fragments;
        read(fragments, stage, half);
        mma(fragments);
      }
    }
    __syncthreads();
  }

  FragmentReader<TileA, Operand::kA, kMajorA> a_reader_;
  FragmentReader<TileB, Operand::kB, kMajorB> b_reader_;
};

}  // namespace simclr::cuda
