// The assembly strings in kernels/cuda/ptx_wgmma.cuh, compared with NVIDIA's as in wrappers.cuh.
#include "kernels/cuda/ptx_wgmma.cuh"

using namespace simclr::cuda;

#ifdef SIMCLR_NVIDIAS_WRAPPERS
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

namespace gmma = cute::SM90::GMMA;

template <class Instruction, int... kIndex>
SIMCLR_DEVICE void multiply(float (&sums)[64], uint64_t a, uint64_t b,
                            std::integer_sequence<int, kIndex...>) {
  Instruction::fma(a, b, sums[kIndex]...);
}
#endif

extern "C" __global__ void wrappers(uint64_t a, uint64_t b, float* values) {
  ptx::WgmmaSums sums[1];
#pragma unroll
  for (int i = 0; i < 64; ++i) sums[0][i] = values[i * 128 + threadIdx.x];
#ifdef SIMCLR_NVIDIAS_WRAPPERS
  constexpr auto kK = gmma::Major::K;
  constexpr auto kMN = gmma::Major::MN;
  constexpr std::make_integer_sequence<int, 64> kAll;
  const auto pin = [&] {
#pragma unroll
    for (float& sum : sums[0]) cute::warpgroup_fence_operand(sum);
  };
  cute::tma_store_fence();
  pin();
  cute::warpgroup_arrive();
  multiply<gmma::MMA_64x128x16_F32BF16BF16_SS<kK, kK>>(sums[0], a, b, kAll);
  multiply<gmma::MMA_64x128x16_F32BF16BF16_SS<kK, kMN>>(sums[0], a, b, kAll);
  cute::warpgroup_commit_batch();
  multiply<gmma::MMA_64x128x16_F32F16F16_SS<kK, kMN>>(sums[0], a, b, kAll);
  multiply<gmma::MMA_64x128x16_F32F16F16_SS<kMN, kMN>>(sums[0], a, b, kAll);
  cute::warpgroup_commit_batch();
  cute::warpgroup_wait<1>();
  pin();
  cute::warpgroup_wait<0>();
  pin();
#else
  ptx::fence_proxy_async();
  ptx::wgmma_fence(sums);
  ptx::wgmma_m64n128k16<false, false>(Bf16{}, sums[0], a, b);
  ptx::wgmma_m64n128k16<false, true>(Bf16{}, sums[0], a, b);
  ptx::wgmma_commit();
  ptx::wgmma_m64n128k16<false, true>(Half{}, sums[0], a, b);
  ptx::wgmma_m64n128k16<true, true>(Half{}, sums[0], a, b);
  ptx::wgmma_commit();
  ptx::wgmma_wait<1>(sums);
  ptx::wgmma_wait<0>(sums);
#endif
#pragma unroll
  for (int i = 0; i < 64; ++i) values[i * 128 + threadIdx.x] = sums[0][i];
}
