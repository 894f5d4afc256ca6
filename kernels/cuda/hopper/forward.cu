// The epilogues of the forward convolution on hopper/gather.cuh.
#include <cmath>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/hopper/conv.cuh"
#include "kernels/cuda/hopper/gather.cuh"
#include "kernels/cuda/hopper/variants.h"

namespace simclr::cuda {
namespace {

template <class Element>
SIMCLR_DEVICE void store_output(const OwnRows& rows, int quarter, const Quarter& values, void* out,
                                bool as_float) {
  if (as_float) return rows.store(static_cast<float*>(out), quarter, values);
  rows.store(static_cast<Element*>(out), quarter, values);
}

// Stores y, and sums y and y^2.
template <class Element>
struct StatisticsEpilogue {
  using Arguments = typename ForwardEpilogue<Element>::Arguments;
  struct Fetched {};
  static constexpr Affines kAffines = Affines::kNone;
  static constexpr int kAhead = kQuarters;

  SIMCLR_DEVICE StatisticsEpilogue(const Arguments& arguments, const WgmmaGatherPlan& /*plan*/)
      : given(arguments) {}

  static SIMCLR_DEVICE Fetched fetch(const OwnRows& /*rows*/, int /*quarter*/) { return {}; }

  SIMCLR_DEVICE void store(const OwnRows& rows, int quarter, Quarter& y, Fetched /*fetched*/) {
    store_output<Element>(rows, quarter, y, given.y, given.as_float);
    // Just beyond an edge, a filter still reaches the map.
    if ((rows.pixel(0) | rows.pixel(1) | rows.pixel(2) | rows.pixel(3)) < 0) {
#pragma unroll
      for (int row = 0; row < kOwnRows; ++row) {
        if (rows.pixel(row) < 0) y[row] = {};
      }
    }
    totals.values[0][quarter] += totals.sum_of(y);
    totals.values[1][quarter] += totals.sum_of_products(y, y);
  }

  const Arguments& given;
  ChannelTotals<2> totals;
};

template <class Element>
struct ResidualReluEpilogue {
  using Arguments = ResidualRelu;
  using Fetched = PerRow<Packed<Element>>;
  static constexpr Affines kAffines = Affines::kAfterEachTerm;
  static constexpr int kAhead = 3;

  SIMCLR_DEVICE ResidualReluEpilogue(const Arguments& arguments, const WgmmaGatherPlan& /*plan*/)
      : given(arguments) {}

  SIMCLR_DEVICE Fetched fetch(const OwnRows& rows, int quarter) const {
    return rows.fetch(static_cast<const Element*>(given.residual), quarter);
  }

  SIMCLR_DEVICE void store(const OwnRows& rows, int quarter, Quarter& values,
                           const Fetched& fetched) const {
    const Group scales = rows.factors(given.scales, quarter);
    const Group shifts = rows.constants(given.shifts, quarter);
    const float least = given.relu ? 0.0F : -INFINITY;
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      const Group residual = fetched[row].unpacked();
      uint32_t positive = 0;
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const float value = values[row][i] + (residual[i] * scales[i] + shifts[i]);
        if (value > 0.0F) positive |= 1U << i;
        values[row][i] = ptx::max_nan(value, least);
      }
      rows.store_mask(given.mask, row, quarter, positive);
    }
    store_output<Element>(rows, quarter, values, given.out, given.as_float);
  }

  const Arguments& given;
};

}  // namespace

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, std::array<const void*, 2> sources,
                   const GatherWeights& weights, const ResidualRelu& ending) {
  with_16_bit_element(queue.target().type, [&](auto element) {
    using Element = decltype(element);
    launch_wgmma_gather<Element, ResidualReluEpilogue<Element>>(queue, plan, sources, weights,
                                                                ending);
  });
}

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const ConvForward& op,
                   const Folding& folding) {
  if (folding.bias != nullptr) {
    ResidualRelu ending{op.y.data, op.y.type == DType::kF32};
    ending.residual = folding.residual;
    ending.shifts = folding.bias;
    ending.relu = folding.relu;
    return enqueue_wgmma(queue, plan, {op.x.data}, {{op.weights.data}}, ending);
  }
  queue.reserve_scratch(plan.scratch_bytes());
  with_16_bit_element(queue.target().type, [&](auto element) {
    using Element = decltype(element);
    const auto arguments = ForwardEpilogue<Element>::arguments(queue, op, folding, plan.parts());
    launch_wgmma_gather<Element, StatisticsEpilogue<Element>>(queue, plan, {op.x.data},
                                                              {{op.weights.data}}, arguments);
    ForwardEpilogue<Element>::finish(queue, op, arguments);
  });
}

}  // namespace simclr::cuda
