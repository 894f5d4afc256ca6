// The emulator's version of kernels/cuda/ptx.cuh, and of the few CUDA built-ins that kernels use.
// The test builds put this folder first on the include path.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/cuda/common.h"
#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/instructions.h"
#include "tests/cuda_on_cpu/launch.h"

#undef __launch_bounds__
#undef __grid_constant__
#ifdef __clang__  // takes no template's constant in this attribute, and only lints these files
#define __launch_bounds__(...)
#else
#define __launch_bounds__(...) \
  __attribute__((patchable_function_entry(cuda_on_cpu::no_ops_for_launch_bounds(__VA_ARGS__))))
#endif
#define __grid_constant__
#define SIMCLR_DEVICE inline

// What nvcc adds to the run time's header: it registers kernels, and takes them by their own type.
#define cudaLaunchKernelEx(config, kernel, ...) \
  cudaLaunchKernelEx(config, cuda_on_cpu::kRegistered<kernel>, __VA_ARGS__)

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute,
                                 int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

// For the kernels, and for the headers in kernels/math that they include after this one.
#define expf(x) cuda_on_cpu::approximate_exp(x)
#define logf(x) cuda_on_cpu::approximate_log(x)

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  cuda_on_cpu::block_barrier(file, line);
}

inline void __syncwarp(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  cuda_on_cpu::warp_barrier(file, line);
}

// Only whole warps shuffle; one that is not whole ends in a deadlock.
template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, int source_lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = cuda_on_cpu::shuffle(bits, source_lane);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  return __shfl_sync(lanes, value, static_cast<int>(threadIdx.x % cuda_on_cpu::kLanes) ^ distance);
}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int min(int a, int b) { return a < b ? a : b; }

namespace simclr::cuda::ptx {

inline constexpr bool kHasAmpere = true;  // each instruction checks the emulated GPU instead

constexpr cuda_on_cpu::Format format_of(Bf16) { return cuda_on_cpu::Format::kBf16; }
constexpr cuda_on_cpu::Format format_of(Half) { return cuda_on_cpu::Format::kHalf; }

inline void trap() { cuda_on_cpu::fail_kernel("trap"); }

template <class T>
T load_shared(uint32_t offset) {
  T value;
  cuda_on_cpu::shared_memory().read(static_cast<int>(threadIdx.x), offset, &value, sizeof(T),
                                    alignof(T));
  return value;
}

template <class T>
void store_shared(uint32_t offset, const T& value) {
  cuda_on_cpu::shared_memory().write(static_cast<int>(threadIdx.x), offset, &value, sizeof(T),
                                     alignof(T));
}

template <bool kTransposed>
void ldmatrix_x4(uint32_t (&out)[4], uint32_t offset) {
  cuda_on_cpu::ldmatrix_x4(out, offset, kTransposed);
}

template <class Operand>
void mma_m16n8k16(Operand operand, float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                  uint32_t b1) {
  const uint32_t b[] = {b0, b1};
  cuda_on_cpu::mma(format_of(operand), 16, sum, a, b);
}

inline void mma_m16n8k8(Half operand, float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  const uint32_t a[] = {a0, a1};
  cuda_on_cpu::mma(format_of(operand), 8, sum, a, &b);
}

inline void cp_async(uint32_t offset, const void* source, bool present) {
  cuda_on_cpu::require_ampere("cp.async");
  cuda_on_cpu::cp_async(offset, source, present);
}

inline void cp_async_commit() { cuda_on_cpu::cp_async_commit(); }

template <int kPending>
void cp_async_wait() {
  cuda_on_cpu::cp_async_wait(kPending);
}

template <int kStride>
uint4 load_below(const uint4* array, uint32_t index, uint32_t end) {
  return index < end ? array[size_t{kStride} * index] : uint4{};
}

template <int kStride>
void store_below(uint4* array, uint32_t index, uint32_t end, uint4 words) {
  if (index < end) array[size_t{kStride} * index] = words;
}

inline uint32_t load_byte_below(const uint8_t* array, uint32_t index, uint32_t end) {
  return index < end ? array[index] : 0;
}

inline void store_byte_below(uint8_t* array, uint32_t index, uint32_t end, uint32_t byte) {
  if (index < end) array[index] = static_cast<uint8_t>(byte);
}

// Reads the byte, so that a wild address shows. It takes part in no race.
[[gnu::no_sanitize_thread]] inline void prefetch_to_l2(const void* address) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char*>(address);
}

template <class Element>
uint32_t pack(Element element, float first, float second) {
  if (format_of(element) == cuda_on_cpu::Format::kBf16) cuda_on_cpu::require_ampere("cvt.bf16x2");
  const uint32_t high = cuda_on_cpu::narrow(format_of(element), second);
  return high << 16 | cuda_on_cpu::narrow(format_of(element), first);
}

template <class Element>
float2 unpack(Element element, uint32_t word) {
  return {cuda_on_cpu::widen(format_of(element), word),
          cuda_on_cpu::widen(format_of(element), word >> 16)};
}

inline float ex2(float x) { return cuda_on_cpu::approximate_exp2(x); }

}  // namespace simclr::cuda::ptx
