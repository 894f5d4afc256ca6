// Hopper's kernel for every product whose rows are pixels: the forward convolution, the input
// gradient, the linear layers and the fused products.
//
// A tile is a box of 128 pixels by 128 channels, and a step is 64 source channels of one tap. The
// TMA loads the box shifted by the tap, and fills in the padding. Blocks are persistent, and their
// two consumers take the tiles in turn, so that one multiplies while the other is in its epilogue.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cuda/hopper/pack.cuh"
#include "kernels/cuda/hopper/tensor_map.h"
#include "kernels/cuda/hopper/tile.cuh"

namespace simclr::cuda {

struct GatherOperands {
  CUtensorMap sources[2];  // of each term
  PackedWeights weights;
};

// A stage is the source's panel and then the weights'. More stages would leave too little L1 cache.
using GatherRing = Ring<6, 2 * kPackedStepBytes>;

// Ends a phase when the other consumer has started the last product of its tile. Without it, a wait
// could take a phase of the other's stages for its own.
SIMCLR_DEVICE uint32_t turn_barrier(int consumer) {
  return GatherRing::kBytes + consumer * kMbarrierBytes;
}
inline constexpr int kGatherSharedBytes = GatherRing::kBytes + kConsumers * kMbarrierBytes;

SIMCLR_DEVICE void produce_tile(const WgmmaGatherTile& tile, const GatherOperands& operands,
                                GatherRing& ring) {
  const WgmmaGatherPlan& plan = tile.plan;
  const Pixel corner = plan.boxes.pixel(tile.box);
  int first_step = tile.column_tile * plan.packed_steps();
#pragma unroll 1
  for (int index = 0; index < plan.term_count; ++index) {
    const GatherTerm& term = plan.terms[index];
#pragma unroll 1
    for (uint32_t taps = tile.taps; taps != 0; taps &= taps - 1) {
      const int tap = __ffs(static_cast<int>(taps)) - 1;
      const int row = corner.row * term.stride + plan.gather.tap_row[tap];
      const int column = corner.column * term.stride + plan.gather.tap_column[tap];
#pragma unroll 1
      for (int panel = 0; panel < term.panels; ++panel, ring.advance()) {
        const int64_t step = first_step + tap * term.panels + panel;
        const uint32_t full = ring.acquire();
        ptx::tma_load_4d(ring.offset(), operands.sources[index], panel * kPanelChannels, column,
                         row, corner.image, full);
        ptx::tma_load_bytes(ring.offset() + kPackedStepBytes,
                            operands.weights.steps + step * kPackedStepBytes, kPackedStepBytes,
                            full);
      }
    }
    first_step += plan.gather.taps * term.panels;
  }
}

template <class Epilogue>
inline constexpr bool kHasTotals = requires(Epilogue epilogue) {
  epilogue.totals;
};

// Calls visit(tile) for each of the block's tiles.
template <class Visit>
SIMCLR_DEVICE void for_each_tile(const WgmmaGatherPlan& plan, const Visit& visit) {
#pragma unroll 1
  for (int item = static_cast<int>(blockIdx.x); item < plan.items; item += plan.blocks) {
#pragma unroll 1
    for (int index = 0; index < plan.gather.class_count; ++index)
      visit(WgmmaGatherTile(plan, item, index));
  }
}

template <Affines kAffines, class Sums>
SIMCLR_DEVICE void multiply(Sums& sums, const WgmmaGatherTile& tile, const PackedWeights& weights,
                            GatherRing& ring, int consumer) {
  const WgmmaGatherPlan& plan = tile.plan;
  const int taps = __popc(tile.taps);
  const auto nothing = [](int /*step*/, uint32_t /*stage*/) {};
  int steps = taps * plan.panels();
  if (kAffines == Affines::kAfterEachTerm && plan.term_count == 2) {
    const int first_steps = taps * plan.terms[0].panels;
    sums.start(ring, first_steps, 0, kPackedStepBytes, nothing);
    sums.finish(ring, first_steps);
    rescale(sums, tile, weights.affine);
    steps -= first_steps;
  }
  sums.start(ring, steps, 0, kPackedStepBytes, nothing);
  ptx::mbarrier_arrive_warp(turn_barrier(1 - consumer));
  sums.finish(ring, steps);
  if (kAffines != Affines::kNone && weights.affine != nullptr)
    rescale(sums, tile, weights.affine + 2 * (plan.term_count - 1) * plan.padded_channels());
}

// The quarters whose operands have been asked for when this one starts, or for -1 when the main
// loop does. A finished quarter leaves its registers to the operands of later ones.
template <class Epilogue>
SIMCLR_DEVICE constexpr int fetched_before(int quarter) {
  const int count = quarter < 0             ? Epilogue::kAhead
                    : Epilogue::kAhead == 0 ? quarter + 1 + quarter / 2
                                            : Epilogue::kAhead + 2 * quarter;
  return count < kQuarters ? count : kQuarters;
}

template <class Element, class Epilogue>
SIMCLR_DEVICE void consume_tiles(const WgmmaGatherPlan& plan, const GatherOperands& operands,
                                 const typename Epilogue::Arguments& arguments, int consumer) {
  GatherRing ring;
  Epilogue epilogue(arguments, plan);
  uint32_t turn = 0;
  for_each_tile(plan, [&](const WgmmaGatherTile& tile) {
    if (static_cast<int>(turn++ % kConsumers) != consumer)
      return ring.skip(__popc(tile.taps) * plan.panels());
    const OwnRows rows(tile);
    typename Epilogue::Fetched fetched[kQuarters];
#pragma unroll
    for (int quarter = 0; quarter < Epilogue::kAhead; ++quarter)
      fetched[quarter] = epilogue.fetch(rows, quarter);
    WarpgroupSums<Element, Major::kK> sums;
    // The first consumer's first wait passes at once.
    ptx::mbarrier_wait(turn_barrier(consumer), (turn / kConsumers + 1) % 2);
    multiply<Epilogue::kAffines>(sums, tile, operands.weights, ring, consumer);
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      // This branch also keeps the compiler from putting off a quarter's sums, and spilling them.
      if (!tile.has_quarter(quarter)) break;
#pragma unroll
      for (int next = fetched_before<Epilogue>(quarter - 1);
           next < fetched_before<Epilogue>(quarter); ++next)
        fetched[next] = epilogue.fetch(rows, next);
      Quarter values = quarter_of(sums, quarter);
      epilogue.store(rows, quarter, values, fetched[quarter]);
    }
  });
  if constexpr (kHasTotals<Epilogue>) epilogue.totals.store(arguments.parts, plan);
}

template <class Element, class Epilogue>
__global__ void __launch_bounds__(kHopperThreads, 1)
    wgmma_gather_kernel(const __grid_constant__ WgmmaGatherPlan plan,
                        const __grid_constant__ GatherOperands operands,
                        const __grid_constant__ typename Epilogue::Arguments arguments) {
  if constexpr (ptx::kHasWgmma) {
    if (thread_index() == 0) {
      GatherRing::init(kWarpgroupWarps);
      for (int consumer = 0; consumer < kConsumers; ++consumer)
        ptx::mbarrier_init(turn_barrier(consumer), kWarpgroupWarps);
      ptx::fence_proxy_async();
    }
    __syncthreads();
    const int warp = uniform_warp_index();
    if (warp < kConsumerWarps) {
      ptx::setmaxnreg_increase<240>();
      consume_tiles<Element, Epilogue>(plan, operands, arguments, warp / kWarpgroupWarps);
    } else {
      ptx::setmaxnreg_decrease<24>();
      if (warp != kConsumerWarps || !ptx::elect_one()) return;
      GatherRing ring;
      for_each_tile(plan, [&](const WgmmaGatherTile& tile) { produce_tile(tile, operands, ring); });
    }
  } else {
    ptx::trap();
  }
}

// Scratch memory must be reserved before the arguments take their parts from it.
template <class Element, class Epilogue>
void launch_wgmma_gather(Queue& queue, const WgmmaGatherPlan& plan,
                         std::array<const void*, 2> sources, const GatherWeights& weights,
                         const typename Epilogue::Arguments& arguments) {
  // Code without wgmma has no other use of these two, and nvcc would warn of that.
  static_assert(Epilogue::kAhead <= kQuarters && Epilogue::kAffines <= Affines::kAfterEachTerm);
  GatherOperands operands{{}, pack_weights(queue, plan, weights)};
  for (int i = 0; i < plan.term_count; ++i) {
    operands.sources[i] =
        panel_map(sources[i], plan.terms[i].source, plan.boxes, plan.terms[i].stride);
  }
  bool takes_sums = false;
  if constexpr (kHasTotals<Epilogue>) takes_sums = arguments.parts.kinds > 0;
  WgmmaGatherPlan spread = plan;
  if (!takes_sums) spread.blocks = std::min(plan.items, queue.target().multiprocessors);
  launch<wgmma_gather_kernel<Element, Epilogue>>(
      queue, {dim3(spread.blocks), kHopperThreads, kGatherSharedBytes}, spread, operands,
      arguments);
}

}  // namespace simclr::cuda
