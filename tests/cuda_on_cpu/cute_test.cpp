// An emulated instruction and a kernel can share a wrong layout, and still match the reference.
// Here values enter and leave the emulator only through NVIDIA's own layouts and conversions.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gtest/gtest.h>

#include <bit>
#include <cute/arch/util.hpp>
#include <random>

#include "kernels/cuda/hopper/panel.cuh"
#include "tests/cuda_on_cpu/machine.h"

// CuTe lays tensors out in this copy of a block's shared memory. On the host it cannot find their
// addresses in the block, which descriptors hold, so it is given them.
constexpr int kSharedBytes = 40 << 10;
alignas(1024) static uint16_t host_shared_memory[kSharedBytes / 2];
static uint32_t address_in_block(const void* pointer) {
  return cuda_on_cpu::kSharedStart +
         2 * (static_cast<const uint16_t*>(pointer) - host_shared_memory);
}
#define cast_smem_ptr_to_uint address_in_block
#include <cute/tensor.hpp>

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

namespace gmma = cute::SM90::GMMA;
constexpr int kTileK = simclr::cuda::kPanelChannels;

// One step of an operand, indexed (M or N, K), `offset` bytes into shared memory.
template <int kMN, gmma::Major kMajor>
struct CuteTile {
  uint32_t offset;

  auto tensor() const {
    const auto start = cute::make_smem_ptr(host_shared_memory + offset / 2);
    const cute::Shape<cute::Int<kMN>, cute::Int<kTileK>> shape;
    if constexpr (kMajor == gmma::Major::K) {
      return make_tensor(start, tile_to_shape(gmma::Layout_K_SW128_Atom<uint16_t>{}, shape));
    } else {
      return make_tensor(start, tile_to_shape(gmma::Layout_MN_SW128_Atom<uint16_t>{}, shape,
                                              cute::Step<cute::_2, cute::_1>{}));
    }
  }

  template <int kSize>
  uint64_t descriptor(int mn, int k) const {
    return gmma::make_gmma_desc<kMajor>(local_tile(tensor(),
                                                   cute::Shape<cute::Int<kSize>, cute::_16>{},
                                                   cute::make_coord(mn / kSize, k / 16)));
  }

  template <class Element>
  std::vector<float> fill() const {
    const std::vector<float> values = small_integers(kMN * kTileK + offset);
    for (int i = 0; i < kMN * kTileK; ++i) tensor()(i) = nvidias_bits<Element>(values[i]);
    return values;
  }
};

// The second 64 rows of a tile of 128, through a whole step.
template <class Element, gmma::Major kMajorA, gmma::Major kMajorB>
void expect_wgmma_as_in_cute() {
  using Traits = cute::MMA_Traits<cute::SM90_64x128x16_F32BF16BF16_SS<kMajorA, kMajorB>>;
  const CuteTile<128, kMajorA> a{1024};
  const CuteTile<128, kMajorB> b{18 * 1024};
  const std::vector<float> left = a.template fill<Element>();
  const std::vector<float> right = b.template fill<Element>();
  std::vector<float> sums = small_integers(64 * 128);
  std::vector<float> expected = sums;
  for (int i = 0; i < 64 * 128; ++i) {
    for (int k = 0; k < kTileK; ++k) {
      expected[i] += left[64 + i % 64 + 128 * k] * right[i / 64 + 128 * k];
    }
  }
  const auto kernel = [&] {
    const int thread = static_cast<int>(threadIdx.x);
    for (uint32_t at = 16 * thread; at < kSharedBytes; at += 16 * 128) {
      ptx::store_shared(at, *reinterpret_cast<const uint4*>(host_shared_memory + at / 2));
    }
    ptx::fence_proxy_async();
    __syncthreads();
    ptx::WgmmaSums c[1];
    for (int v = 0; v < 64; ++v) c[0][v] = sums[typename Traits::CLayout{}(thread, v)];
    ptx::wgmma_fence(c);
    for (const int k : {0, 16, 32, 48}) {
      ptx::wgmma_m64n128k16<kMajorA == gmma::Major::MN, kMajorB == gmma::Major::MN>(
          Element{}, c[0], a.template descriptor<64>(64, k), b.template descriptor<128>(0, k));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>(c);
    for (int v = 0; v < 64; ++v) sums[typename Traits::CLayout{}(thread, v)] = c[0][v];
  };
  run_kernel({"a warpgroup's product", 1, 128, kSharedBytes, kernel});
  EXPECT_EQ(fault(), "");
  EXPECT_EQ(sums, expected);
}

TEST(Instructions, MultiplyInWarpgroupsAsCuteLaysOut) {
  expect_wgmma_as_in_cute<Bf16, gmma::Major::K, gmma::Major::K>();
  expect_wgmma_as_in_cute<Half, gmma::Major::K, gmma::Major::MN>();
  expect_wgmma_as_in_cute<Bf16, gmma::Major::MN, gmma::Major::MN>();
}

// This compares the kernels' own tiles with CuTe's, without the emulator between them.
template <int kMN, gmma::Major kMajor>
void expect_tile_as_in_cute() {
  constexpr bool kTransposed = kMajor == gmma::Major::MN;
  using namespace simclr::cuda;
  constexpr Major kOwnMajor = kTransposed ? Major::kMN : Major::kK;
  const CuteTile<kMN, kMajor> theirs{3 * 1024};
  const uint32_t start = descriptor_start(theirs.offset);
  for (int mn = 0; mn < kMN; mn += kTransposed ? 8 : 1) {
    for (int k = 0; k < kPanelChannels; k += kTransposed ? 1 : 8) {
      const uint32_t own = kTransposed ? mn / 64 * kSquarePanelBytes + panel_offset(k, mn % 64 / 8)
                                       : panel_offset(mn, k / 8);
      ASSERT_EQ(ptx::shared_address(theirs.offset + own),
                address_in_block(&theirs.tensor()(mn, k)));
    }
  }
  // 64 rows of an M-major tile are one panel, and CuTe leaves the offset to the next one at zero.
  const uint64_t unused = kTransposed ? uint64_t{0x3FFF} << 16 : 0;
  for (const int k : {0, 16, 32, 48}) {
    for (int mn = 0; mn < kMN; mn += 64) {
      EXPECT_EQ(descriptor<kOwnMajor>(start, mn, k) & ~unused,
                theirs.template descriptor<64>(mn, k));
    }
    EXPECT_EQ(descriptor<kOwnMajor>(start, 0, k), theirs.template descriptor<128>(0, k));
  }
}

TEST(WgmmaTiles, HaveCutesLayoutsAndDescriptors) {
  expect_tile_as_in_cute<128, gmma::Major::K>();
  expect_tile_as_in_cute<128, gmma::Major::MN>();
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
