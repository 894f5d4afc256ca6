// Hopper's warpgroup matrix product, wgmma.mma_async.m64n128k16 with both operands in shared
// memory.
//
// Each warp computes its 16 rows as late as it may: in the wait that covers them. From the
// instruction until then, its sums read as NaN, and a write to them or to an operand is a fault.
#pragma once

#include <cstdint>

#include "tests/cuda_on_cpu/instructions.h"

namespace cuda_on_cpu {

inline constexpr int kWgmmaSums = 64;  // of one thread

// The address of a block's dynamic shared memory, which follows the kilobyte that CUDA reserves.
inline constexpr uint32_t kSharedStart = 1024;

struct WgmmaOperand {
  uint64_t descriptor;
  bool transposed;  // M-major or N-major

  bool operator==(const WgmmaOperand&) const = default;
};

struct Wgmma {
  Format format;
  WgmmaOperand a;
  WgmmaOperand b;

  bool operator==(const Wgmma&) const = default;
};

// ---- For the running fiber ----

void fence_proxy_async();
void wgmma_fence(float* sums);
void wgmma(const Wgmma& instruction, float* sums);
void wgmma_commit();
void wgmma_wait(int pending_groups);

// ---- For the executor ----

void reset_wgmma();  // before each block
void check_wgmma_at_exit(bool is_last_thread);

}  // namespace cuda_on_cpu
