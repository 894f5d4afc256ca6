// A block packs one step of one tile of channels, and a thread 16 bytes of it.
//
// wgmma gives a thread two neighbouring columns out of every eight. The rows of a packed step are
// permuted so that, of every 32 channels, those add up to one group of eight neighbours. An
// epilogue then works straight from the registers.
#include "kernels/cuda/hopper/pack.cuh"
#include "kernels/cuda/hopper/panel.cuh"

namespace simclr::cuda {
namespace {

constexpr int kPackThreads = kPackedStepBytes / kChunkBytes;

// Swaps bits 1 and 2 with bits 3 and 4.
SIMCLR_DEVICE int row_of_channel(int channel) {
  return (channel & ~0x1E) | (channel & 0x06) << 2 | (channel & 0x18) >> 2;
}

SIMCLR_DEVICE uint4 gather_column(const uint16_t* first, int64_t stride) {
  const auto pair = [&](int i) {
    return first[i * stride] | uint32_t{first[(i + 1) * stride]} << 16;
  };
  return {pair(0), pair(2), pair(4), pair(6)};
}

__global__ void __launch_bounds__(kPackThreads)
    pack_weights_kernel(const __grid_constant__ WgmmaGatherPlan plan,
                        const __grid_constant__ GatherWeights weights, const PackedWeights packed) {
  const int taps = plan.gather.taps;
  const int channels = plan.gather.channels;
  int step = static_cast<int>(blockIdx.x) % plan.packed_steps();
  const int term = step < taps * plan.terms[0].panels ? 0 : 1;
  step -= term * taps * plan.terms[0].panels;
  const int size_k = plan.terms[term].source.c;
  const int tap = step / plan.terms[term].panels;

  // Neighbouring threads read neighbouring weights.
  const int own = weights.transposed ? thread_index() % kWgmmaTile : thread_index() / kPanelChunks;
  const int chunk =
      weights.transposed ? thread_index() / kWgmmaTile : thread_index() % kPanelChunks;
  const int channel = static_cast<int>(blockIdx.x) / plan.packed_steps() * kWgmmaTile + own;
  const int k = step % plan.terms[term].panels * kPanelChannels + chunk * kGroup;
  const auto* matrix = static_cast<const uint16_t*>(weights.matrices[term]);
  uint4 values{};
  if (channel < channels && k < size_k) {
    const int64_t row = int64_t{weights.transposed ? k : channel} * taps + tap;
    values = weights.transposed
                 ? gather_column(matrix + (row * channels + channel), int64_t{taps} * channels)
                 : *reinterpret_cast<const uint4*>(matrix + (row * size_k + k));
  }
  *reinterpret_cast<uint4*>(packed.steps + int64_t{blockIdx.x} * kPackedStepBytes +
                            panel_offset(row_of_channel(own), chunk)) = values;

  if (packed.affine == nullptr || step != 0 || chunk != 0) return;
  const float2 affine = channel < channels ? weights.affines.after(term, channel) : float2{};
  packed.affine[2 * term * plan.padded_channels() + channel] = affine.x;
  packed.affine[(2 * term + 1) * plan.padded_channels() + channel] = affine.y;
}

}  // namespace

PackedWeights pack_weights(Queue& queue, const WgmmaGatherPlan& plan,
                           const GatherWeights& weights) {
  PackedWeights packed{queue.scratch(plan.scratch_bytes()) + plan.parts_bytes(), nullptr};
  if (weights.affines.scales[0] != nullptr)
    packed.affine = reinterpret_cast<float*>(packed.steps + plan.packed_bytes());
  launch<pack_weights_kernel>(queue,
                              {dim3(plan.packed_steps() * plan.column_tiles.value()), kPackThreads},
                              plan, weights, packed);
  return packed;
}

}  // namespace simclr::cuda
