// The emulator's version of kernels/cuda/ptx_wgmma.cuh.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "tests/cuda_on_cpu/wgmma.h"

namespace simclr::cuda::ptx {

inline constexpr bool kHasWgmma = true;  // each instruction checks the emulated GPU instead

using WgmmaSums = float[cuda_on_cpu::kWgmmaSums];

inline uint32_t shared_address(uint32_t offset) { return cuda_on_cpu::kSharedStart + offset; }

inline float max_nan(float a, float b) { return a < b || std::isnan(b) ? b : a; }

inline void fence_proxy_async() { cuda_on_cpu::fence_proxy_async(); }

template <int kCount>
void wgmma_fence(WgmmaSums (&sums)[kCount]) {
  for (WgmmaSums& part : sums) cuda_on_cpu::wgmma_fence(part);
}

template <bool kTransposedA, bool kTransposedB, class Element>
void wgmma_m64n128k16(Element element, WgmmaSums& sums, uint64_t a, uint64_t b) {
  cuda_on_cpu::wgmma({format_of(element), {a, kTransposedA}, {b, kTransposedB}}, sums);
}

inline void wgmma_commit() { cuda_on_cpu::wgmma_commit(); }

template <int kPending, int kCount>
void wgmma_wait(WgmmaSums (&/*sums*/)[kCount]) {
  cuda_on_cpu::wgmma_wait(kPending);
}

}  // namespace simclr::cuda::ptx
