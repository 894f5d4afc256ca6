// The main loop of Hopper's kernels. One thread, the producer, has the TMA fill a ring of stages in
// shared memory, and warpgroups of consumers multiply from there with wgmma. A step is 64 along K.
//
// Each stage has two mbarriers: `full` ends a phase when its bytes have landed, and `empty` when
// every warp that reads them has finished.
#pragma once

#include "kernels/cuda/hopper/panel.cuh"
#include "kernels/cuda/ptx_tma.cuh"

namespace simclr::cuda {

inline constexpr int kWarpgroupWarps = kWarpgroupThreads / kWarpSize;
inline constexpr int kMbarrierBytes = 8;

// The consumers come first. The shuffle tells the compiler that a warp has one value, so that
// descriptors and branches can use uniform registers.
SIMCLR_DEVICE int uniform_warp_index() { return __shfl_sync(kAllLanes, warp_index(), 0); }

// A thread's place in the ring.
template <int kStages, int kStageBytes>
class Ring {
 public:
  static constexpr int kBytes = kStages * (kStageBytes + 2 * kMbarrierBytes);

  // For one thread.
  static SIMCLR_DEVICE void init(int reading_warps) {
    for (int stage = 0; stage < kStages; ++stage) {
      ptx::mbarrier_init(full(stage), 1);
      ptx::mbarrier_init(empty(stage), reading_warps);
    }
  }

  SIMCLR_DEVICE uint32_t offset() const { return stage_ * kStageBytes; }

  // The producer waits until the stage is free, and gets the mbarrier for the copies that fill it.
  SIMCLR_DEVICE uint32_t acquire() const {
    ptx::mbarrier_wait(empty(stage_), parity_ ^ 1);
    ptx::mbarrier_arrive_expect_tx(full(stage_), kStageBytes);
    return full(stage_);
  }

  SIMCLR_DEVICE void wait_until_full() const { ptx::mbarrier_wait(full(stage_), parity_); }
  SIMCLR_DEVICE void release_previous() const {
    ptx::mbarrier_arrive_warp(empty(stage_ == 0 ? kStages - 1 : stage_ - 1));
  }

  SIMCLR_DEVICE void advance() {
    const bool wraps = stage_ == kStages - 1;
    stage_ = wraps ? 0 : stage_ + 1;
    parity_ ^= wraps ? 1 : 0;
  }
  SIMCLR_DEVICE void skip(uint32_t steps) {
    parity_ ^= (stage_ + steps) / kStages & 1;
    stage_ = (stage_ + steps) % kStages;
  }

 private:
  static SIMCLR_DEVICE uint32_t full(uint32_t stage) {
    return kStages * kStageBytes + stage * kMbarrierBytes;
  }
  static SIMCLR_DEVICE uint32_t empty(uint32_t stage) { return full(kStages + stage); }

  uint32_t stage_ = 0;
  uint32_t parity_ = 0;
};

// A consumer's 128 x 128 sums are an upper and a lower ptx::WgmmaSums, so a thread has four rows.
inline constexpr int kHalfRows = kWgmmaTile / 2;
inline constexpr int kOwnRows = 4;

SIMCLR_DEVICE int own_tile_row(int index) {
  return index / 2 * kHalfRows + warp_index() % kWarpgroupWarps * kFragmentSide + index % 2 * 8 +
         lane_index() / 4;
}

template <class Element, Major kMajor>
struct WarpgroupSums {
  static constexpr int kHalves = 2;

  // Column 8 `eighth` + 2 (lane % 4) + `odd` of this thread's row `index`.
  SIMCLR_DEVICE float& at(int index, int eighth, int odd) {
    return values[index / 2][4 * eighth + index % 2 * 2 + odd];
  }

  // Starts the products of the next `steps` stages, whose operands are at the offsets `a` and `b`.
  // The last one is still running afterwards. Meanwhile `also(step, stage)` may read each stage.
  template <class Ring, class Reader>
  SIMCLR_DEVICE void start(Ring& ring, int steps, uint32_t a, uint32_t b, const Reader& also) {
#pragma unroll 1
    for (int step = 0; steps > 0; ++step, --steps) {
      ring.wait_until_full();
      start_step(descriptor_start(ring.offset() + a), descriptor_start(ring.offset() + b));
      also(step, ring.offset());
      ptx::wgmma_wait<1>(values);
      if (step > 0) ring.release_previous();
      ring.advance();
    }
  }

  template <class Ring>
  SIMCLR_DEVICE void finish(const Ring& ring, int steps) {
    ptx::wgmma_wait<0>(values);
    if (steps > 0) ring.release_previous();
  }

  ptx::WgmmaSums values[kHalves] = {};

 private:
  SIMCLR_DEVICE void start_step(uint32_t a, uint32_t b) {
    constexpr bool kTransposed = kMajor == Major::kMN;
    ptx::wgmma_fence(values);
#pragma unroll
    for (int k = 0; k < kPanelChannels; k += kFragmentSide) {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        ptx::wgmma_m64n128k16<kTransposed, kTransposed>(Element{}, values[half],
                                                        descriptor<kMajor>(a, half * kHalfRows, k),
                                                        descriptor<kMajor>(b, 0, k));
      }
    }
    ptx::wgmma_commit();
  }
};

}  // namespace simclr::cuda
