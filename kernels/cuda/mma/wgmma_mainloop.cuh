// The main loop of the convolutions on Hopper's wgmma, which reads both operands straight from
// shared memory. It takes the loaders of mma/mainloop.cuh, and the same steps of 32 along K.
//
// A tile has 128 columns. Each warpgroup holds 64 or 128 of its rows, and of every 64 rows a warp
// holds 16. All threads both copy and multiply. While the products of one step start, those of the
// step before may still run, and the other stages are being filled.
#pragma once

#include "kernels/cuda/mma/mainloop.cuh"
#include "kernels/cuda/mma/wgmma_tile.cuh"

namespace simclr::cuda {

template <class Operand>
struct Hopper {
  using Element = Operand;
};

template <class Element, TileKind kKind, Major kMajorA, Major kMajorB>
class WgmmaMainloop {
  static constexpr int kInstructionRows = 64;
  static constexpr int kWarpgroupWarps = 4;

 public:
  using Instructions = Hopper<Element>;
  static constexpr int kRows = tile_size(kKind).rows;
  static constexpr int kColumns = tile_size(kKind).columns;
  static constexpr int kThreads = wgmma_block(kKind).threads;
  static constexpr int kResident = wgmma_block(kKind).blocks_by_registers;
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kDown = kRows / (kWarps * kFragmentSide);
  static_assert(kColumns == 128);

  using TileA = WgmmaTile<kRows, kMajorA, kThreads>;
  using TileB = WgmmaTile<kColumns, kMajorB, kThreads>;
  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;
  static constexpr int kSharedBytes = kWgmmaStages * kStageBytes;
  static_assert(kSharedBytes == wgmma_block(kKind).shared_bytes);

  // For the epilogue, a warp's sums are kDown by kAcross EpilogueTiles.
  static constexpr int kAcross = kColumns / EpilogueTile::kColumns;
  static constexpr int kStagingBytes = kWarps * kFragmentSide * EpilogueTile::kRowBytes;

  static SIMCLR_DEVICE int first_warp_row(int down) {
    return first_row(warp_index() / kWarpgroupWarps, down) +
           warp_index() % kWarpgroupWarps * kFragmentSide;
  }

  // When this returns, the whole block has finished with shared memory.
  template <class Loader>
  SIMCLR_DEVICE void run(Loader& loader, int steps) {
#pragma unroll 1
    for (int step = 0; step < kAhead; ++step) {
      if (step < steps) start_copies(loader, step * kStageBytes);
      ptx::cp_async_commit();
    }
    // The shuffle tells the compiler that the descriptors can live in uniform registers.
    const int warpgroup =
        kWarps == kWarpgroupWarps ? 0 : __shfl_sync(kAllLanes, warp_index() / kWarpgroupWarps, 0);
    uint32_t stage = 0;
    uint32_t free_stage = kAhead * kStageBytes;
#pragma unroll 1
    for (; steps > 0; --steps) {
      ptx::cp_async_wait<kAhead - 1>();
      ptx::fence_proxy_async();
      // This publishes the step's operands. Every warp has also waited for the products of the step
      // before last, whose stage is therefore free.
      __syncthreads();
      start_products(stage, warpgroup);
      if (steps > kAhead) start_copies(loader, free_stage);
      ptx::cp_async_commit();
      ptx::wgmma_wait<1>(sums_);
      stage = stage_after(stage);
      free_stage = stage_after(free_stage);
    }
    ptx::wgmma_wait<0>(sums_);
    __syncthreads();
  }

  SIMCLR_DEVICE void write(const EpilogueTile& staging, int down, int across) const {
    Accumulator accumulators[EpilogueTile::kAccumulators];
    constexpr int kValues = kFragmentSide * EpilogueTile::kColumns / kWarpSize;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      accumulators[i / 8].values[i / 4 % 2][i % 4] = sums_[down][across * kValues + i];
    }
    staging.write(accumulators);
  }

 private:
  static constexpr int kAhead = kWgmmaStages - 2;  // steps by which the copies lead

  static SIMCLR_DEVICE int first_row(int warpgroup, int down) {
    return (warpgroup * kDown + down) * kInstructionRows;
  }

  static SIMCLR_DEVICE uint32_t stage_after(uint32_t stage) {
    return stage == (kWgmmaStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
  }

  template <class Loader>
  static SIMCLR_DEVICE void start_copies(Loader& loader, uint32_t stage) {
    start_tile_copy<TileA>(stage, [&](int pass) { return loader.a(pass); });
    start_tile_copy<TileB>(stage + TileA::kBytes, [&](int pass) { return loader.b(pass); });
    loader.advance();
  }

  SIMCLR_DEVICE void start_products(uint32_t stage, int warpgroup) {
    const uint32_t a = TileA::start(stage);
    const uint32_t b = a + TileA::kBytes / kChunkBytes;
    ptx::wgmma_fence(sums_);
#pragma unroll
    for (int k = 0; k < kTileK; k += kFragmentSide) {
#pragma unroll
      for (int down = 0; down < kDown; ++down) {
        ptx::wgmma_m64n128k16<TileA::kTransposed, TileB::kTransposed>(
            Element{}, sums_[down], TileA::descriptor(a, first_row(warpgroup, down), k),
            TileB::descriptor(b, 0, k));
      }
    }
    ptx::wgmma_commit();
  }

  ptx::WgmmaSums sums_[kDown] = {};
};

}  // namespace simclr::cuda
