// A thread converts one group, in integer arithmetic, because a T4 has no bf16 instructions.
#include "kernels/cuda/wire.h"

#include "kernels/cuda/group.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/math/bfloat.h"

namespace simclr::cuda {
namespace {

constexpr int kThreads = 256;

SIMCLR_DEVICE int64_t own_index() {
  return (int64_t{blockIdx.x} * kThreads + thread_index()) * kGroup;
}

__global__ void round_kernel(const float* values, int64_t count, uint16_t* wire) {
  if (own_index() >= count) return;
  const Group group = load_group(values + own_index());
  const auto pair = [&](int i) {
    return to_bf16(group[i]) | uint32_t{to_bf16(group[i + 1])} << 16;
  };
  *reinterpret_cast<uint4*>(wire + own_index()) = {pair(0), pair(2), pair(4), pair(6)};
}

__global__ void widen_kernel(const uint16_t* wire, int64_t count, float* values) {
  if (own_index() >= count) return;
  store_group(values + own_index(), load_group(reinterpret_cast<const Bf16*>(wire) + own_index()));
}

template <auto kKernel, class From, class To>
void convert(cudaStream_t stream, std::span<const From> from, std::span<To> to) {
  const auto count = static_cast<int64_t>(from.size());
  const auto blocks = static_cast<unsigned>(divide_up(count, kGroup * kThreads));
  check(try_launch<kKernel>(stream, {blocks, kThreads}, from.data(), count, to.data()),
        "converting gradients");
}

}  // namespace

void start_rounding(cudaStream_t stream, std::span<const float> values, std::span<uint16_t> wire) {
  convert<round_kernel>(stream, values, wire);
}

void start_widening(cudaStream_t stream, std::span<const uint16_t> wire, std::span<float> values) {
  convert<widen_kernel>(stream, wire, values);
}

}  // namespace simclr::cuda
