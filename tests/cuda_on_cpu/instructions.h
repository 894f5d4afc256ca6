// What the warp-wide, the 16-bit and the approximate instructions do, after the PTX manual.
#pragma once

#include <cstdint>

namespace cuda_on_cpu {

enum class Format : uint8_t { kBf16, kHalf };

float widen(Format format, uint16_t bits);
uint16_t narrow(Format format, float value);  // to nearest even

// Ends the kernel with a fault if its code is for a GPU before sm_80.
void require_ampere(const char* instruction);

// With errors as large as NVIDIA allows.
float approximate_exp2(float x);  // ex2.approx.ftz: 2 ulp
float approximate_exp(float x);   // expf: 2 ulp
float approximate_log(float x);   // logf: 1 ulp

uint64_t shuffle(uint64_t value, int source_lane);

// ldmatrix.x4
void ldmatrix_x4(uint32_t* out, uint32_t offset, bool transposed);

// mma.m16n8k16 and mma.m16n8k8, row by column, with float sums.
void mma(Format format, int size_k, float* sum, const uint32_t* a, const uint32_t* b);

}  // namespace cuda_on_cpu
