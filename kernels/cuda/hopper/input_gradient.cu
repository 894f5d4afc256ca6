// The input gradient on hopper/gather.cuh. The epilogue does what a ReluBackwardEpilogue does, with
// a kernel for each set of operands, since their registers decide how far ahead it can fetch.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/hopper/conv.cuh"
#include "kernels/cuda/hopper/gather.cuh"
#include "kernels/cuda/hopper/variants.h"

namespace simclr::cuda {
namespace {

template <class Element, int kNorms, bool kMaySkip>
struct MaskedGradientEpilogue {
  using Arguments = typename ReluBackwardEpilogue<Element>::Arguments;
  static constexpr int kSlots = kNorms > 0 ? kNorms : 1;
  static constexpr Affines kAffines = Affines::kAtTheEnd;
  static constexpr int kAhead = kNorms + (kMaySkip ? 1 : 0) == 1 ? 3 - kNorms : 2 - kNorms;

  struct Fetched {
    PerRow<Packed<Element>> skip;
    PerRow<Packed<Element>> y[kSlots];
    PerRow<uint32_t> mask;
  };

  SIMCLR_DEVICE MaskedGradientEpilogue(const Arguments& arguments, const WgmmaGatherPlan& plan)
      : given(arguments) {
    static_assert(kMean == 0);
#pragma unroll
    for (int i = 0; i < kNorms * kQuarters; ++i) {
      const float* statistics = given.statistics[i / kQuarters];
      const int channel = own_channel(totals.column_tile(plan), i % kQuarters) + lane_index() / 4;
      if (given.y[i / kQuarters] != nullptr && channel < plan.gather.channels)
        means[i / kQuarters][i % kQuarters] = statistics[channel];
    }
  }

  SIMCLR_DEVICE Fetched fetch(const OwnRows& rows, int quarter) const {
    Fetched fetched{};
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      fetched.mask[row] = rows.fetch_mask(given.mask, row, quarter);
      if constexpr (kMaySkip) {
        fetched.skip[row] =
            rows.fetch_at(given.skip.data(), given.skip.own_pixel(rows.pixel(row)), quarter);
      }
    }
#pragma unroll
    for (int norm = 0; norm < kNorms; ++norm) fetched.y[norm] = rows.fetch(given.y[norm], quarter);
    return fetched;
  }

  SIMCLR_DEVICE void store(const OwnRows& rows, int quarter, Quarter& g, const Fetched& fetched) {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      // Without a mask there are no sums either, so pixels beyond the edges do no harm.
      const uint32_t mask = kNorms == 0 && given.mask == nullptr ? 0xFF : fetched.mask[row];
      const Group skip = fetched.skip[row].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if constexpr (kMaySkip) g[row][i] += skip[i];
        if ((mask >> i & 1) == 0) g[row][i] = 0;
      }
      rows.store(given.out, row, quarter, g[row]);
    }
    // A fused norm subtracts a multiple of the sum from a product of the stored g.
    if (kNorms == 0 || (kNorms == 2 && given.y[0] == nullptr)) {
#pragma unroll
      for (int row = 0; row < kOwnRows; ++row)
        g[row] = Packed<Element>{packed<Element>(g[row])}.unpacked();
    }
    // Over so few pixels, little is lost by taking the mean out afterwards.
    const float sum = totals.sum_of(g);
    totals.values[0][quarter] += sum;
#pragma unroll
    for (int norm = 0; norm < kNorms; ++norm) {
      totals.values[1 + norm][quarter] +=
          totals.sum_of_products(g, fetched.y[norm]) - means[norm][quarter] * sum;
    }
  }

  const Arguments& given;
  float means[kSlots][kQuarters] = {};  // of the channels in `totals`
  ChannelTotals<1 + kNorms> totals;
};

}  // namespace

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, std::array<const void*, 2> sources,
                   const GatherWeights& weights, const Tensor& dx, const Tensor& skip,
                   const ReluBackward& relu_backward) {
  queue.reserve_scratch(plan.scratch_bytes());
  with_16_bit_element(queue.target().type, [&](auto element) {
    using Element = decltype(element);
    using General = ReluBackwardEpilogue<Element>;
    const auto arguments = General::arguments(queue, dx, skip, relu_backward, plan.parts());
    auto launch_mode = launch_wgmma_gather<Element, MaskedGradientEpilogue<Element, 2, true>>;
    if (arguments.y[1] == nullptr) {
      launch_mode = skip ? launch_wgmma_gather<Element, MaskedGradientEpilogue<Element, 1, true>>
                         : launch_wgmma_gather<Element, MaskedGradientEpilogue<Element, 1, false>>;
      if (arguments.y[0] == nullptr)
        launch_mode = launch_wgmma_gather<Element, MaskedGradientEpilogue<Element, 0, true>>;
    }
    launch_mode(queue, plan, sources, weights, arguments);
    General::finish(queue, relu_backward, arguments);
  });
}

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const ConvInputGradient& op) {
  enqueue_wgmma(queue, plan, {op.dy.data}, {{op.weights.data}, /*transposed=*/true}, op.dx, op.skip,
                op.relu_backward);
}

}  // namespace simclr::cuda
