// A linear layer and its input gradient on hopper/gather.cuh. The epilogues do what those of
// linear/epilogue.cuh do, with a kernel for each set of outputs.
#include "kernels/cuda/hopper/gather.cuh"
#include "kernels/cuda/hopper/variants.h"
#include "kernels/cuda/linear/epilogue.cuh"

namespace simclr::cuda {
namespace {

template <class Element, bool kHasGelu>
struct BiasEpilogue {
  using Arguments = typename LinearEpilogue<Element>::Arguments;
  using Fetched = Group;  // the bias
  static constexpr Affines kAffines = Affines::kNone;
  static constexpr int kAhead = kQuarters;

  SIMCLR_DEVICE BiasEpilogue(const Arguments& arguments, const WgmmaGatherPlan& /*plan*/)
      : given(arguments) {}

  SIMCLR_DEVICE Fetched fetch(const OwnRows& rows, int quarter) const {
    return rows.constants(given.bias, quarter);
  }

  SIMCLR_DEVICE void store(const OwnRows& rows, int quarter, Quarter& u, const Group& bias) const {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) u[row][i] += bias[i];
      rows.store(given.y, row, quarter, u[row]);
      if constexpr (kHasGelu) {
#pragma unroll
        for (int i = 0; i < kGroup; ++i) u[row][i] = gelu(u[row][i]).value;
        rows.store(given.gelu, row, quarter, u[row]);
      }
    }
  }

  const Arguments& given;
};

template <class Element>
struct ResidualSumEpilogue {
  using Arguments = typename LinearEpilogue<Element>::Arguments;
  using Fetched = PerRow<Packed<float>>;
  static constexpr Affines kAffines = Affines::kNone;
  static constexpr int kAhead = 1;

  SIMCLR_DEVICE ResidualSumEpilogue(const Arguments& arguments, const WgmmaGatherPlan& /*plan*/)
      : given(arguments) {}

  SIMCLR_DEVICE Fetched fetch(const OwnRows& rows, int quarter) const {
    return rows.fetch(given.residual, quarter);
  }

  SIMCLR_DEVICE void store(const OwnRows& rows, int quarter, Quarter& u,
                           const Fetched& fetched) const {
    const Group bias = rows.constants(given.bias, quarter);
    const Group layer_scale = rows.factors(given.scales.layer_scales(), quarter);
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      const float drop_path = given.scales.drop_path(rows.pixel(row) < 0 ? 0 : rows.pixel(row));
      Group sum = fetched[row].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        u[row][i] += bias[i];
        sum[i] += drop_path * layer_scale[i] * u[row][i];
      }
      rows.store(given.y, row, quarter, u[row]);
      rows.store(given.sum, row, quarter, sum);
    }
  }

  const Arguments& given;
};

template <class Element>
struct GeluGradientEpilogue {
  using Arguments = typename LinearGradientEpilogue<Element>::Arguments;
  using Fetched = PerRow<Packed<Element>>;
  static constexpr Affines kAffines = Affines::kNone;
  static constexpr int kAhead = 3;

  SIMCLR_DEVICE GeluGradientEpilogue(const Arguments& arguments, const WgmmaGatherPlan& /*plan*/)
      : given(arguments) {}

  SIMCLR_DEVICE Fetched fetch(const OwnRows& rows, int quarter) const {
    return rows.fetch(given.gelu_input, quarter);
  }

  SIMCLR_DEVICE void store(const OwnRows& rows, int quarter, Quarter& dx,
                           const Fetched& fetched) const {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      Group values = fetched[row].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const Gelu at = gelu(values[i]);
        dx[row][i] *= at.derivative;
        values[i] = at.value;
      }
      rows.store(given.gelu_output, row, quarter, values);
      rows.store(given.dx, row, quarter, dx[row]);
    }
  }

  const Arguments& given;
};

}  // namespace

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const Linear& op) {
  with_16_bit_element(queue.target().type, [&](auto element) {
    using Element = decltype(element);
    auto launch_mode = launch_wgmma_gather<Element, BiasEpilogue<Element, false>>;
    if (op.gelu) launch_mode = launch_wgmma_gather<Element, BiasEpilogue<Element, true>>;
    if (op.sum) launch_mode = launch_wgmma_gather<Element, ResidualSumEpilogue<Element>>;
    launch_mode(queue, plan, {op.x.data}, {{op.weights.data}},
                LinearEpilogue<Element>::arguments(op));
  });
}

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const LinearInputGradient& op) {
  const GatherWeights weights{{op.weights.data}, /*transposed=*/true};
  with_16_bit_element(queue.target().type, [&](auto element) {
    using Element = decltype(element);
    if (op.gelu_input) {
      return launch_wgmma_gather<Element, GeluGradientEpilogue<Element>>(
          queue, plan, {op.dy.data}, weights, LinearGradientEpilogue<Element>::arguments(op));
    }
    launch_wgmma_gather<Element, BiasEpilogue<Element, false>>(
        queue, plan, {op.dy.data}, weights,
        LinearEpilogue<Element>::arguments(Linear{op.dy, op.weights, {}, op.dx}));
  });
}

}  // namespace simclr::cuda
