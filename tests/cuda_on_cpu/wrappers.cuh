// The assembly strings in kernels/cuda/ptx.cuh, which the emulator never runs. This file is
// compiled twice, with our wrappers and with NVIDIA's, and the two must give the same machine code.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "kernels/cuda/ptx.cuh"

using namespace simclr::cuda;

extern "C" __global__ void wrappers(const cute::uint128_t* source, int count, float4* sums,
                                    uint4* words) {
  const uint32_t offset = 16 * threadIdx.x;
  const bool present = threadIdx.x < count;
  const float4 start = sums[threadIdx.x];
  float c[4] = {start.x, start.y, start.z, start.w};
  uint32_t a[4];
  uint32_t b[4];
#ifdef SIMCLR_NVIDIAS_WRAPPERS
  auto& row = *reinterpret_cast<cute::uint128_t*>(ptx::shared_memory() + offset);
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<cute::uint128_t>::copy(source[threadIdx.x], row, present);
  cute::cp_async_fence();
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  cute::SM75_U32x4_LDSM_N::copy(row, a[0], a[1], a[2], a[3]);
  cute::SM75_U16x8_LDSM_T::copy(row, b[0], b[1], b[2], b[3]);
  cute::SM80_16x8x16_F32BF16BF16F32_TN::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[0],
                                            b[1], c[0], c[1], c[2], c[3]);
  cute::SM80_16x8x16_F32F16F16F32_TN::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[2],
                                          b[3], c[0], c[1], c[2], c[3]);
  cute::SM75_16x8x8_F32F16F16F32_TN::fma(c[0], c[1], c[2], c[3], a[2], a[3], b[1], c[0], c[1], c[2],
                                         c[3]);
  const __nv_bfloat162 brain = __floats2bfloat162_rn(c[0], c[1]);
  const __half2 half = __floats2half2_rn(c[2], c[3]);
  const float2 wide = __half22float2(reinterpret_cast<const __half2&>(a[0]));
  words[threadIdx.x] = {reinterpret_cast<const uint32_t&>(brain),
                        reinterpret_cast<const uint32_t&>(half), __float_as_uint(wide.x),
                        __float_as_uint(wide.y)};
#else
  ptx::cp_async(offset, source + threadIdx.x, present);
  ptx::cp_async_commit();
  ptx::cp_async_wait<0>();
  ptx::ldmatrix_x4<false>(a, offset);
  ptx::ldmatrix_x4<true>(b, offset);
  ptx::mma_m16n8k16(Bf16{}, c, a, b[0], b[1]);
  ptx::mma_m16n8k16(Half{}, c, a, b[2], b[3]);
  ptx::mma_m16n8k8(Half{}, c, a[2], a[3], b[1]);
  const uint32_t brain = ptx::pack(Bf16{}, c[0], c[1]);
  const uint32_t half = ptx::pack(Half{}, c[2], c[3]);
  const float2 wide = ptx::unpack(Half{}, a[0]);
  words[threadIdx.x] = {brain, half, __float_as_uint(wide.x), __float_as_uint(wide.y)};
#endif
}
