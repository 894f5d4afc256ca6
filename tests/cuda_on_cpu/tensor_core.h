// The arithmetic of an mma instruction, bit for bit.
//
// A tensor core adds a block of exact products and the accumulator in one step. It aligns them to
// the largest exponent, truncates each to a fixed number of fraction bits, adds them exactly, and
// truncates the sum to fp32. A product's exponent is the sum of its factors' exponents, so its
// significand can be as large as 4. docs/emulator.md has the sources of this model.
#pragma once

#include <cstdint>

#include "tests/cuda_on_cpu/instructions.h"

namespace cuda_on_cpu {

// sums += a * b. A word holds two values that are neighbours along K.
struct MatrixProduct {
  static constexpr int kRows = 16;
  static constexpr int kColumns = 8;
  static constexpr int kPairs = 8;

  uint32_t a[kPairs][kRows];
  uint32_t b[kPairs][kColumns];
  float sums[kRows][kColumns];
};

// On the emulated GPU. `size_k` is 8 or 16, and the words beyond it are not read.
void run_tensor_core(Format format, int size_k, MatrixProduct& product);

}  // namespace cuda_on_cpu
