// The inline PTX of Hopper's warpgroup matrix products. A warpgroup is four consecutive warps,
// which issue each of these instructions together.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace simclr::cuda::ptx {

// Only code for sm_90a has these instructions: neither plain sm_90 nor any later GPU does.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
inline constexpr bool kHasWgmma = false;
#else
inline constexpr bool kHasWgmma = true;
#endif

// A thread's part of 64 x 128 sums. With g = lane / 4 and t = lane % 4, value i is at row
// 16 (warp % 4) + g + 8 (i / 2 % 2) and column 8 (i / 4) + 2 t + i % 2.
using WgmmaSums = float[64];

// wgmma and the TMA reach shared memory through the async proxy. They see what this thread has
// stored there only after this fence, and then a barrier.
SIMCLR_DEVICE void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The larger of the two, or NaN if either is.
SIMCLR_DEVICE float max_nan(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

// No instruction: it keeps the compiler from moving a use of the sums to the other side.
template <int kCount>
SIMCLR_DEVICE void pin_registers(WgmmaSums (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount * 64; ++i) asm volatile("" : "+f"(sums[i / 64][i % 64])::"memory");
}

// Must lie between any other access to the sums and a wgmma on them.
template <int kCount>
SIMCLR_DEVICE void wgmma_fence(WgmmaSums (&sums)[kCount]) {
  pin_registers(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define SIMCLR_SUMS_4(i) \
  "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SIMCLR_SUMS_16(i) \
  SIMCLR_SUMS_4(i), SIMCLR_SUMS_4((i) + 4), SIMCLR_SUMS_4((i) + 8), SIMCLR_SUMS_4((i) + 12)
// After the descriptors: add to the sums, negate neither operand, and whether each is transposed.
#define SIMCLR_WGMMA(type)                                                                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type                        \
               " {"                                                                                \
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "            \
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "  \
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "  \
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, " \
               "%64, %65, 1, 1, 1, %66, %67;"                                                      \
               : SIMCLR_SUMS_16(0), SIMCLR_SUMS_16(16), SIMCLR_SUMS_16(32), SIMCLR_SUMS_16(48)     \
               : "l"(a), "l"(b), "n"(int{kTransposedA}), "n"(int{kTransposedB}))

// Starts sums (64x128) += A (64x16) * B (16x128). `a` and `b` are descriptors of matrices in shared
// memory, which are K-major unless transposed. Until a wait covers it, the matrices must not
// change, and only other wgmma instructions may use the sums.
template <bool kTransposedA, bool kTransposedB>
SIMCLR_DEVICE void wgmma_m64n128k16(Bf16, WgmmaSums& sums, uint64_t a, uint64_t b) {
  SIMCLR_WGMMA("bf16");
}

template <bool kTransposedA, bool kTransposedB>
SIMCLR_DEVICE void wgmma_m64n128k16(Half, WgmmaSums& sums, uint64_t a, uint64_t b) {
  SIMCLR_WGMMA("f16");
}

#undef SIMCLR_WGMMA
#undef SIMCLR_SUMS_16
#undef SIMCLR_SUMS_4

SIMCLR_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all of this warp's committed groups but the latest kPending. Other warps may still be
// reading the same matrices.
template <int kPending, int kCount>
SIMCLR_DEVICE void wgmma_wait(WgmmaSums (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  pin_registers(sums);
}

}  // namespace simclr::cuda::ptx
