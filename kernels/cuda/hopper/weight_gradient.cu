// The weight gradient on Hopper:
//
//   dW[filter][tap][channel] = sum over pixels of dy[pixel][filter] * x[pixel + tap][channel]
//
// A step is a box of 64 pixels, and blockIdx.y splits the steps. The block's two consumers share
// every stage, one above the other or side by side. While their products run, the consumers that
// see the same filters take turns at summing dy for a bias gradient.
#include "kernels/cuda/hopper/pipeline.cuh"
#include "kernels/cuda/hopper/tensor_map.h"
#include "kernels/cuda/hopper/variants.h"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

// A stage has the panels of dy, and then those of x.
constexpr int kConsumerPanels = kWgmmaTile / kPanelChannels;
constexpr int kStagePanels = (1 + kConsumers) * kConsumerPanels;
using GradientRing = Ring<4, kStagePanels * kSquarePanelBytes>;

struct GradientOperands {
  CUtensorMap x;
  CUtensorMap dy;
  float* splits;
  ChannelParts bias;
};

struct GradientTile {
  int first_filter;
  int column_tile;
  WgmmaGradientPlan::LiveBoxes live;
  int first_step;
  int steps;

  SIMCLR_DEVICE explicit GradientTile(const WgmmaGradientPlan& plan)
      : first_filter(static_cast<int>(blockIdx.x) % plan.row_tiles * plan.consumers_down *
                     kWgmmaTile),
        column_tile(static_cast<int>(blockIdx.x) / plan.row_tiles),
        live(plan.live_boxes(column_tile)) {
    const int all = plan.boxes.groups.value() * live.height * live.width;
    const int share = divide_up(all, plan.splits);
    first_step = min(all, static_cast<int>(blockIdx.y) * share);
    steps = min(share, all - first_step);
  }
};

// Where a panel lies, relative to a box's corner. One past the last tap lies past the channels.
struct PanelPlace {
  int channel;
  int row;
  int column;
};

SIMCLR_DEVICE PanelPlace place_of_x(const WgmmaGradientPlan& plan, int panel) {
  const int tap = panel / plan.panels;
  if (tap >= plan.forward.taps) return {plan.panels * kPanelChannels, 0, 0};
  return {panel % plan.panels * kPanelChannels, plan.forward.tap_row[tap],
          plan.forward.tap_column[tap]};
}

SIMCLR_DEVICE void produce(const WgmmaGradientPlan& plan, const GradientTile& tile,
                           const GradientOperands& operands) {
  if (tile.steps == 0) return;
  const int dy_panels = plan.consumers_down * kConsumerPanels;
  PanelPlace places[kStagePanels];
#pragma unroll
  for (int i = 0; i < kStagePanels; ++i) {
    places[i] = i < dy_panels
                    ? PanelPlace{tile.first_filter + i * kPanelChannels, 0, 0}
                    : place_of_x(plan, tile.column_tile * plan.tile_panels() + i - dy_panels);
  }
  const auto& live = tile.live;
  const int line = tile.first_step / live.width;
  Pixel at{line / live.height, line % live.height, tile.first_step % live.width};
  GradientRing ring;
#pragma unroll 1
  for (int step = 0; step < tile.steps; ++step, ring.advance()) {
    const Pixel corner =
        plan.boxes.pixel({at.image, live.first_row + at.row, live.first_column + at.column});
    const uint32_t full = ring.acquire();
#pragma unroll
    for (int i = 0; i < kStagePanels; ++i) {
      const int stride = i < dy_panels ? 1 : plan.forward.source_stride;
      ptx::tma_load_4d(ring.offset() + i * kSquarePanelBytes,
                       i < dy_panels ? operands.dy : operands.x, places[i].channel,
                       corner.column * stride + places[i].column,
                       corner.row * stride + places[i].row, corner.image, full);
    }
    if (++at.column < live.width) continue;
    at = at.row + 1 < live.height ? Pixel{at.image, at.row + 1, 0} : Pixel{at.image + 1, 0, 0};
  }
}

// Eight neighbouring lanes share the pixels of one group of filters.
template <class Element>
struct BiasSums {
  static constexpr int kLanes = 8;

  static SIMCLR_DEVICE int own_group() { return thread_index() % kWarpgroupThreads / kLanes; }

  SIMCLR_DEVICE void add(uint32_t dy) {
    const uint32_t first = dy + own_group() / kPanelChunks * kSquarePanelBytes +
                           panel_offset(lane_index() % kLanes, own_group() % kPanelChunks);
#pragma unroll 2
    for (int row = 0; row < kGradientStepPixels; row += kLanes) {
      const Group terms =
          Packed<Element>{ptx::load_shared<uint4>(first + row * kPanelRowBytes)}.unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sums[i] += terms[i];
    }
  }

  SIMCLR_DEVICE void store(const ChannelParts& parts, int first_filter, int part) {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2)
        sums[i] += __shfl_xor_sync(kAllLanes, sums[i], distance);
    }
    const int group = first_filter / kGroup + own_group();
    if (lane_index() % kLanes == 0 && group < parts.groups)
      store_group(parts.at(0, group, part), sums);
  }

  Group sums = {};
};

template <class Sums>
SIMCLR_DEVICE void store_split(Sums& sums, const WgmmaGradientPlan& plan, int first_filter,
                               int first_panel, float* splits) {
  const GatherPlan& conv = plan.forward;
#pragma unroll
  for (int i = 0; i < kConsumerPanels * kOwnRows; ++i) {
    const int panel = i / kOwnRows;
    const int row = i % kOwnRows;
    const int tap = (first_panel + panel) / plan.panels;
    const int first_channel = (first_panel + panel) % plan.panels * kPanelChannels;
    const int filter = first_filter + own_tile_row(row);
    if (tap >= conv.taps || filter >= conv.channels) continue;
    float* out = splits + ((int64_t{blockIdx.y} * conv.channels + filter) * conv.taps + tap) *
                              conv.source_channels;
#pragma unroll
    for (int chunk = 0; chunk < kPanelChunks; ++chunk) {
      const int channel = first_channel + chunk * kGroup + lane_index() % 4 * 2;
      const int eighth = panel * kPanelChunks + chunk;
      if (channel >= conv.source_channels) continue;
      *reinterpret_cast<float2*>(out + channel) = {sums.at(row, eighth, 0),
                                                   sums.at(row, eighth, 1)};
    }
  }
}

template <class Element>
SIMCLR_DEVICE void consume(const WgmmaGradientPlan& plan, const GradientTile& tile,
                           const GradientOperands& operands, int consumer) {
  constexpr int kOperandBytes = kConsumerPanels * kSquarePanelBytes;
  const int down = plan.consumers_down == 1 ? 0 : consumer;
  const int across = consumer - down;
  const int column = tile.column_tile * plan.consumers_across() + across;
  const bool has_bias = operands.bias.kinds != 0;
  int next_bias_step = has_bias ? column : -1;
  BiasSums<Element> bias;
  WarpgroupSums<Element, Major::kMN> sums;
  GradientRing ring;
  sums.start(ring, tile.steps, down * kOperandBytes, (plan.consumers_down + across) * kOperandBytes,
             [&](int step, uint32_t stage) {
               if (step != next_bias_step) return;
               bias.add(stage + down * kOperandBytes);
               next_bias_step += plan.consumers_of_a_row();
             });
  sums.finish(ring, tile.steps);
  const int first_filter = tile.first_filter + down * kWgmmaTile;
  store_split(sums, plan, first_filter, column * kConsumerPanels, operands.splits);
  if (has_bias) {
    bias.store(operands.bias, first_filter,
               static_cast<int>(blockIdx.y) * plan.consumers_of_a_row() + column);
  }
}

// In code without wgmma the kernel is empty, and its launch bounds admit no warpgroup. So the host
// can ask which code CUDA has loaded.
template <class Element>
__global__ void __launch_bounds__(ptx::kHasWgmma ? kHopperThreads : kWarpSize, 1)
    wgmma_weight_gradient_kernel(const __grid_constant__ WgmmaGradientPlan plan,
                                 const __grid_constant__ GradientOperands operands) {
  if constexpr (ptx::kHasWgmma) {
    if (thread_index() == 0) {
      GradientRing::init(kConsumerWarps);
      ptx::fence_proxy_async();
    }
    __syncthreads();
    const GradientTile tile(plan);
    const int warp = uniform_warp_index();
    if (warp < kConsumerWarps) {
      ptx::setmaxnreg_increase<208>();
      consume<Element>(plan, tile, operands, warp / kWarpgroupWarps);
    } else {
      ptx::setmaxnreg_decrease<88>();
      if (warp == kConsumerWarps && ptx::elect_one()) produce(plan, tile, operands);
    }
  }
}

}  // namespace

const void* any_wgmma_kernel() {
  return reinterpret_cast<const void*>(wgmma_weight_gradient_kernel<Bf16>);
}

void enqueue_wgmma(Queue& queue, const WgmmaGradientPlan& plan, const ConvWeightGradient& op,
                   std::span<float> bias_gradient) {
  const GatherPlan& conv = plan.forward;
  std::byte* scratch = queue.scratch(plan.scratch_bytes());
  const GradientOperands operands{
      panel_map(op.x.data,
                {conv.images, conv.source.height(), conv.source.width(), conv.source_channels},
                plan.boxes, conv.source_stride),
      panel_map(op.dy.data, {conv.images, conv.out.height(), conv.out.width(), conv.channels},
                plan.boxes, 1),
      split_destination(scratch, plan.splits, op.weight_gradient.data()),
      {reinterpret_cast<float*>(scratch + plan.splits_bytes()), bias_gradient.empty() ? 0 : 1,
       conv.channels / kGroup, plan.splits * plan.consumers_of_a_row()}};
  with_16_bit_element(queue.target().type, [&](auto element) {
    const dim3 grid(plan.row_tiles * plan.column_tiles, plan.splits);
    launch<wgmma_weight_gradient_kernel<decltype(element)>>(
        queue, {grid, kHopperThreads, GradientRing::kBytes}, plan, operands);
  });
  finish_splits(queue, operands.splits, plan.splits, op.shape.weights().elements(),
                op.weight_gradient.data());
  finish_channel_sums(queue, operands.bias, bias_gradient.data());
}

}  // namespace simclr::cuda
