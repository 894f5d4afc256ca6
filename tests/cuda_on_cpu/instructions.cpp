#include "tests/cuda_on_cpu/instructions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/math/bfloat.h"
#include "kernels/math/half.h"
#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/tensor_core.h"

namespace cuda_on_cpu {
namespace {

// Where a lane's pair of values lies in an 8x8 matrix.
int row_of(int lane) { return lane / 4; }
int first_column_of(int lane) { return lane % 4 * 2; }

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

struct MmaOperands {
  float* sum;
  const uint32_t* a;
  const uint32_t* b;
};

template <Format kFormat, int kSizeK>
void run_product(void* const* operands) {
  MatrixProduct product;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<MmaOperands*>(operands[lane]);
    const int row = row_of(lane);
    const int column = first_column_of(lane);
    for (int step = 0; step < kSizeK / 8; ++step) {
      const int pair = 4 * step + column / 2;
      product.a[pair][row] = own.a[2 * step];
      product.a[pair][row + 8] = own.a[2 * step + 1];
      product.b[pair][row] = own.b[step];
    }
    std::memcpy(&product.sums[row][column], own.sum, 2 * sizeof(float));
    std::memcpy(&product.sums[row + 8][column], own.sum + 2, 2 * sizeof(float));
  }
  run_tensor_core(kFormat, kSizeK, product);
  for (int lane = 0; lane < kLanes; ++lane) {
    float* sum = static_cast<MmaOperands*>(operands[lane])->sum;
    std::memcpy(sum, &product.sums[row_of(lane)][first_column_of(lane)], 2 * sizeof(float));
    std::memcpy(sum + 2, &product.sums[row_of(lane) + 8][first_column_of(lane)], 2 * sizeof(float));
  }
}

// Moves a result by up to `most` units in the last place. As on a GPU, the same argument always has
// the same error, and results that are zero, infinite or NaN have none.
float with_error(double exact, float argument, int most) {
  const auto rounded = static_cast<float>(exact);
  if (!std::isnormal(rounded) || argument == 0) return rounded;
  const uint64_t hash = std::bit_cast<uint32_t>(argument) * uint64_t{0x9E3779B97F4A7C15} >> 32;
  const int error = static_cast<int>(hash * (2 * most + 1) >> 32) - most;
  const auto moved = std::bit_cast<float>(std::bit_cast<int32_t>(rounded) + error);
  return std::isnormal(moved) ? moved : rounded;
}

}  // namespace

float widen(Format format, uint16_t bits) {
  return format == Format::kBf16 ? simclr::from_bf16(bits) : simclr::from_fp16(bits);
}

uint16_t narrow(Format format, float value) {
  return format == Format::kBf16 ? simclr::to_bf16(value) : simclr::to_fp16(value);
}

void require_ampere(const char* instruction) {
  if (code_architecture() < 80) fail_kernel(std::string(instruction) + " needs sm_80");
}

float approximate_exp2(float x) {
  return x < -126.0F ? 0.0F : with_error(std::exp2(double{x}), x, 2);
}

float approximate_exp(float x) { return with_error(std::exp(double{x}), x, 2); }
float approximate_log(float x) { return with_error(std::log(double{x}), x, 1); }

uint64_t shuffle(uint64_t value, int source_lane) {
  Shuffle operands{value, source_lane, 0};
  run_with_warp(run_shuffle, &operands);
  return operands.taken;
}

void ldmatrix_x4(uint32_t* out, uint32_t offset, bool transposed) {
  MatrixLoad operands{out, offset};
  run_with_warp(transposed ? run_matrix_load<true> : run_matrix_load<false>, &operands);
}

void mma(Format format, int size_k, float* sum, const uint32_t* a, const uint32_t* b) {
  MmaOperands operands{sum, a, b};
  if (size_k == 8) return run_with_warp(run_product<Format::kHalf, 8>, &operands);
  require_ampere("mma.m16n8k16");
  run_with_warp(
      format == Format::kBf16 ? run_product<Format::kBf16, 16> : run_product<Format::kHalf, 16>,
      &operands);
}

}  // namespace cuda_on_cpu
