#include "tests/cuda_on_cpu/instructions.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/machine.h"

namespace cuda_on_cpu {
namespace {

constexpr uint32_t kHalfInfinity = 0x7C00;
constexpr uint16_t kNotANumber = 0x7FFF;  // in both formats

// Where a lane's pair of values lies in an 8x8 matrix.
int row_of(int lane) { return lane / 4; }
int first_column_of(int lane) { return lane % 4 * 2; }

uint16_t to_half_magnitude(float magnitude) {
  if (magnitude >= 65520.0F) return kHalfInfinity;
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(std::lrint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127 - 15) << 23);
  return static_cast<uint16_t>((bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}

struct Shuffle {
  uint64_t given;
  int source_lane;
  uint64_t taken;
};

void run_shuffle(void* const* operands) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& own = *static_cast<Shuffle*>(operands[lane]);
    own.taken = static_cast<Shuffle*>(operands[own.source_lane % kLanes])->given;
  }
}

struct MatrixLoad {
  uint32_t* out;
  uint32_t offset;
};

template <bool kTransposed>
void run_matrix_load(void* const* operands) {
  const int first_thread = static_cast<int>(threadIdx.x) / kLanes * kLanes;
  for (int matrix = 0; matrix < 4; ++matrix) {
    uint16_t values[8][8];
    int rows_in_banks[8] = {};  // a row covers four of the 32 banks
    for (int row = 0; row < 8; ++row) {
      const int lane = matrix * 8 + row;
      const uint32_t offset = static_cast<MatrixLoad*>(operands[lane])->offset;
      shared_memory().read(first_thread + lane, offset, values[row], kChunkBytes, kChunkBytes);
      ++rows_in_banks[offset / kChunkBytes % 8];
    }
    record().bank_conflicts += *std::max_element(rows_in_banks, rows_in_banks + 8) - 1;
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto at = [&](int column) -> uint32_t {
        return kTransposed ? values[column][row_of(lane)] : values[row_of(lane)][column];
      };
      static_cast<MatrixLoad*>(operands[lane])->out[matrix] =
          at(first_column_of(lane)) | at(first_column_of(lane) + 1) << 16;
    }
  }
  ++record().matrix_loads;
}

struct Product {
  float* sum;
  const uint32_t* left;
  const uint32_t* right;
};

// Tensor cores cut a sum off instead of rounding it, which is the less accurate of the two.
float add_toward_zero(float sum, float term) {
  constexpr uint64_t kBeyondFloat = (uint64_t{1} << 29) - 1;
  const auto exact = std::bit_cast<uint64_t>(double{sum} + term);
  return static_cast<float>(std::bit_cast<double>(exact & ~kBeyondFloat));
}

template <Format kFormat, int kDepth>
void run_product(void* const* operands) {
  float left[16][kDepth];
  float right[kDepth][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<Product*>(operands[lane]);
    for (int deep = 0; deep < kDepth / 8; ++deep) {
      for (int i = 0; i < 2; ++i) {
        const int k = 8 * deep + first_column_of(lane) + i;
        left[row_of(lane)][k] = widen(kFormat, own.left[2 * deep] >> 16 * i);
        left[row_of(lane) + 8][k] = widen(kFormat, own.left[2 * deep + 1] >> 16 * i);
        right[k][row_of(lane)] = widen(kFormat, own.right[deep] >> 16 * i);
      }
    }
  }
  for (int row = 0; row < 16; ++row) {
    float terms[8] = {};
    for (int k = 0; k < kDepth; ++k) {
#pragma GCC unroll 8
      for (int column = 0; column < 8; ++column) terms[column] += left[row][k] * right[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      float* sums = static_cast<Product*>(operands[row % 8 * 4 + column / 2])->sum;
      float& sum = sums[row / 8 * 2 + column % 2];
      sum = add_toward_zero(sum, terms[column]);
    }
  }
}

}  // namespace

float widen(Format format, uint16_t bits) {
  const uint32_t word = bits;
  if (format == Format::kBf16) return std::bit_cast<float>(word << 16);
  const uint32_t shifted = (word & 0x8000) << 16 | (word & 0x7FFF) << 13;
  if ((word & kHalfInfinity) == kHalfInfinity) return std::bit_cast<float>(shifted | 0x7F800000);
  return std::bit_cast<float>(shifted) * 0x1p112F;
}

uint16_t narrow(Format format, float value) {
  if (std::isnan(value)) return kNotANumber;
  const auto bits = std::bit_cast<uint32_t>(value);
  if (format == Format::kBf16)
    return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | to_half_magnitude(std::fabs(value)));
}

void require_ampere(const char* instruction) {
  if (settings().capability < 80) fail_kernel(std::string(instruction) + " needs sm_80");
}

uint64_t shuffle(uint64_t value, int source_lane) {
  Shuffle operands{value, source_lane, 0};
  run_with_warp(run_shuffle, &operands);
  return operands.taken;
}

void load_matrices(uint32_t* out, uint32_t offset, bool transposed) {
  MatrixLoad operands{out, offset};
  run_with_warp(transposed ? run_matrix_load<true> : run_matrix_load<false>, &operands);
}

void multiply(Format format, int depth, float* sum, const uint32_t* left, const uint32_t* right) {
  Product operands{sum, left, right};
  if (depth == 8) return run_with_warp(run_product<Format::kHalf, 8>, &operands);
  require_ampere("mma.m16n8k16");
  run_with_warp(
      format == Format::kBf16 ? run_product<Format::kBf16, 16> : run_product<Format::kHalf, 16>,
      &operands);
}

}  // namespace cuda_on_cpu
