// An emulated instruction and a kernel can share a wrong layout, and still match the reference.
// Here values enter and leave the emulator only through NVIDIA's own layouts and conversions.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gtest/gtest.h>

#include <bit>
#include <cute/tensor.hpp>
#include <random>

#include "kernels/cuda/ptx.cuh"
#include "tests/cuda_on_cpu/machine.h"

namespace cuda_on_cpu {
namespace {

namespace ptx = simclr::cuda::ptx;
using simclr::cuda::Bf16;
using simclr::cuda::Half;

template <class Element>
uint16_t nvidias_bits(float value) {
  if (std::is_same_v<Element, Half>) return __half_raw(__float2half_rn(value)).x;
  return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
}

std::vector<float> small_integers(int count) {
  std::mt19937 generator(count);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(generator() % 201) - 100;
  return values;
}

// CuTe's layouts map (lane, value) to a column-major index of M x K, N x K and M x N.
template <class Instruction, class Element, int kSizeK>
void expect_product_as_in_cute() {
  using Traits = cute::MMA_Traits<Instruction>;
  const std::vector<float> left = small_integers(16 * kSizeK + 1);
  const std::vector<float> right = small_integers(8 * kSizeK + 2);
  std::vector<float> sums = small_integers(16 * 8);
  std::vector<float> expected = sums;
  for (int i = 0; i < 16 * 8; ++i) {
    for (int k = 0; k < kSizeK; ++k) expected[i] += left[i % 16 + 16 * k] * right[i / 16 + 8 * k];
  }
  const auto kernel = [&] {
    const int lane = static_cast<int>(threadIdx.x);
    uint32_t a[4] = {};
    uint32_t b[2] = {};
    float c[4];
    for (int v = 0; v < kSizeK / 2; ++v) {
      a[v / 2] |= nvidias_bits<Element>(left[typename Traits::ALayout{}(lane, v)]) << v % 2 * 16;
    }
    for (int v = 0; v < kSizeK / 4; ++v) {
      b[v / 2] |= nvidias_bits<Element>(right[typename Traits::BLayout{}(lane, v)]) << v % 2 * 16;
    }
    for (int v = 0; v < 4; ++v) c[v] = sums[typename Traits::CLayout{}(lane, v)];
    if constexpr (kSizeK == 16) {
      ptx::mma_m16n8k16(Element{}, c, a, b[0], b[1]);
    } else {
      ptx::mma_m16n8k8(Element{}, c, a[0], a[1], b[0]);
    }
    for (int v = 0; v < 4; ++v) sums[typename Traits::CLayout{}(lane, v)] = c[v];
  };
  run_kernel({"a product", 1, kLanes, 0, kernel});
  EXPECT_EQ(fault(), "");
  EXPECT_EQ(sums, expected);
}

TEST(Instructions, MultiplyAsCuteLaysOut) {
  expect_product_as_in_cute<cute::SM80_16x8x16_F32BF16BF16F32_TN, Bf16, 16>();
  expect_product_as_in_cute<cute::SM80_16x8x16_F32F16F16F32_TN, Half, 16>();
  expect_product_as_in_cute<cute::SM75_16x8x8_F32F16F16F32_TN, Half, 8>();
}

// Here the layouts map (lane, bit) to a bit's name, which each 16-bit value carries as its content.
template <class Instruction, bool kTransposed>
void expect_load_as_in_cute() {
  using Traits = cute::Copy_Traits<Instruction>;
  using Row = std::array<uint16_t, 8>;
  std::vector<Row> loaded(kLanes);
  std::vector<Row> expected(kLanes);
  const auto kernel = [&] {
    const int lane = static_cast<int>(threadIdx.x);
    Row row;
    for (int v = 0; v < 8; ++v) {
      row[v] = typename Traits::SrcLayout{}(lane, 16 * v);
      expected[lane][v] = typename Traits::DstLayout{}(lane, 16 * v);
    }
    const uint32_t scattered = (11 * lane + 3) % kLanes * sizeof(Row);
    ptx::store_shared(scattered, std::bit_cast<uint4>(row));
    __syncwarp();
    uint32_t words[4];
    ptx::ldmatrix_x4<kTransposed>(words, scattered);
    loaded[lane] = std::bit_cast<Row>(words);
  };
  run_kernel({"a load", 1, kLanes, kLanes * sizeof(Row), kernel});
  EXPECT_EQ(fault(), "");
  EXPECT_EQ(loaded, expected);
}

TEST(Instructions, LoadMatricesAsCuteLaysOut) {
  expect_load_as_in_cute<cute::SM75_U32x4_LDSM_N, false>();
  expect_load_as_in_cute<cute::SM75_U16x8_LDSM_T, true>();
}

TEST(Instructions, ConvertAsCudaDoes) {
  // Every pattern of the upper 20 bits holds all ties of both formats; then one bit to either side.
  for (uint32_t upper = 0; upper < 1U << 20; ++upper) {
    for (const uint32_t bits : {(upper << 12) - 1, upper << 12, (upper << 12) + 1}) {
      const auto value = std::bit_cast<float>(bits);
      ASSERT_EQ(narrow(Format::kHalf, value), nvidias_bits<Half>(value)) << value;
      ASSERT_EQ(narrow(Format::kBf16, value), nvidias_bits<Bf16>(value)) << value;
    }
  }
  for (uint32_t bits = 0; bits < 1U << 16; ++bits) {
    const float expected = __half2float(__half_raw{static_cast<uint16_t>(bits)});
    const float widened = widen(Format::kHalf, bits);
    ASSERT_TRUE(widened == expected || (std::isnan(widened) && std::isnan(expected))) << bits;
  }
}

}  // namespace
}  // namespace cuda_on_cpu
