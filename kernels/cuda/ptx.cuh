// With ptx_wgmma.cuh and ptx_tma.cuh, all inline PTX and every access to shared memory. The CUDA
// emulator replaces these headers, so kernels use nothing of the kind that is not here.
//
// Shared memory is always dynamic, and is addressed by byte offsets from its start.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/cuda/common.h"

#define SIMCLR_DEVICE __device__ __forceinline__

namespace simclr::cuda::ptx {

// Whether the code being generated may use cp.async, bf16 and the k16 products. Kernels that need
// them stop early without, so that the sm_75 image holds no more than a trap for each.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool kHasAmpere = false;
#else
inline constexpr bool kHasAmpere = true;
#endif

SIMCLR_DEVICE void trap() { __trap(); }

SIMCLR_DEVICE char* shared_memory() {
  // The swizzles of wgmma depend on the address, and repeat every 1024 bytes.
  extern __shared__ __align__(1024) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

SIMCLR_DEVICE uint32_t shared_address(uint32_t offset) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory())) + offset;
}

template <class T>
SIMCLR_DEVICE T load_shared(uint32_t offset) {
  return *reinterpret_cast<const T*>(shared_memory() + offset);
}

template <class T>
SIMCLR_DEVICE void store_shared(uint32_t offset, const T& value) {
  *reinterpret_cast<T*>(shared_memory() + offset) = value;
}

// Four 8x8 matrices of 16-bit values. Lane l gives the offset of row l % 8 of matrix l / 8.
template <bool kTransposed>
SIMCLR_DEVICE void ldmatrix_x4(uint32_t (&out)[4], uint32_t offset) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(offset))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(offset))
                 : "memory");
  }
}

// sum (16x8) += a (16x16) * b (16x8)
SIMCLR_DEVICE void mma_m16n8k16(Bf16, float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

SIMCLR_DEVICE void mma_m16n8k16(Half, float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// sum (16x8) += a (16x8) * b (8x8)
SIMCLR_DEVICE void mma_m16n8k8(Half, float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a0), "r"(a1), "r"(b));
}

// Starts a copy of 16 bytes to shared memory. Unless `present` it writes zeros and reads nothing.
SIMCLR_DEVICE void cp_async(uint32_t offset, const void* source, bool present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(offset)), "l"(source), "r"(present ? 16 : 0)
               : "memory");
}

SIMCLR_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's committed groups but the latest kPending.
template <int kPending>
SIMCLR_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Accesses to array[kStride * index] in global memory, if index < end; a load otherwise gives
// zeros. The compiler would make a branch of the test, and keep each address in two registers.
template <int kStride>
SIMCLR_DEVICE uint4 load_below(const uint4* array, uint32_t index, uint32_t end) {
  uint4 words{};
  asm volatile(
      "{.reg .pred p; .reg .u64 at; setp.lt.u32 p, %5, %6; mad.wide.u32 at, %5, %7, %4; "
      "@p ld.global.v4.u32 {%0, %1, %2, %3}, [at];}"
      : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
      : "l"(array), "r"(index), "r"(end), "n"(kStride * sizeof(uint4)));
  return words;
}

template <int kStride>
SIMCLR_DEVICE void store_below(uint4* array, uint32_t index, uint32_t end, uint4 words) {
  asm volatile(
      "{.reg .pred p; .reg .u64 at; setp.lt.u32 p, %5, %6; mad.wide.u32 at, %5, %7, %4; "
      "@p st.global.v4.u32 [at], {%0, %1, %2, %3};}" ::"r"(words.x),
      "r"(words.y), "r"(words.z), "r"(words.w), "l"(array), "r"(index), "r"(end),
      "n"(kStride * sizeof(uint4)));
}

SIMCLR_DEVICE uint32_t load_byte_below(const uint8_t* array, uint32_t index, uint32_t end) {
  uint32_t byte = 0;
  asm volatile(
      "{.reg .pred p; .reg .u64 at; setp.lt.u32 p, %2, %3; mad.wide.u32 at, %2, 1, %1; "
      "@p ld.global.u8 %0, [at];}"
      : "+r"(byte)
      : "l"(array), "r"(index), "r"(end));
  return byte;
}

SIMCLR_DEVICE void store_byte_below(uint8_t* array, uint32_t index, uint32_t end, uint32_t byte) {
  asm volatile(
      "{.reg .pred p; .reg .u64 at; setp.lt.u32 p, %2, %3; mad.wide.u32 at, %2, 1, %1; "
      "@p st.global.u8 [at], %0;}" ::"r"(byte),
      "l"(array), "r"(index), "r"(end));
}

SIMCLR_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Two values in a word, the first in its low half, rounded to nearest even.
SIMCLR_DEVICE uint32_t pack(Bf16, float first, float second) {
  uint32_t word = 0;
  if constexpr (kHasAmpere) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    trap();
  }
  return word;
}

SIMCLR_DEVICE uint32_t pack(Half, float first, float second) {
  uint32_t word;
  if constexpr (kHasAmpere) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("{.reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; "
        "mov.b32 %0, {low, high};}"
        : "=r"(word)
        : "f"(first), "f"(second));
  }
  return word;
}

SIMCLR_DEVICE float2 unpack(Bf16, uint32_t word) {
  return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
}

SIMCLR_DEVICE float2 unpack(Half, uint32_t word) {
  float2 pair;
  asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(pair.x), "=f"(pair.y)
      : "r"(word));
  return pair;
}

// 2^x within two units in the last place; results below 2^-126 are zero.
SIMCLR_DEVICE float ex2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace simclr::cuda::ptx
