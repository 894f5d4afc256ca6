#include "kernels/cuda/hopper/plan.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <queue>
#include <vector>

#include "kernels/cuda/conv/mma_variants.h"

namespace simclr::cuda {
namespace {

PixelBoxes boxes_of(const GatherPlan& gather, int pixels, int height_log2, int width_log2) {
  const PixelGrid map = gather.classes[0].grid;
  const int images = pixels >> (height_log2 + width_log2);
  PixelBoxes boxes{
      .width_log2 = width_log2,
      .height_log2 = height_log2,
      .images = images,
      .grid = {divide_up(map.height(), 1 << height_log2), divide_up(map.width(), 1 << width_log2)},
      .groups = FastDivmod(divide_up(gather.images, images))};
  const Pixel last = boxes.pixel({0, boxes.grid.height() - 1, boxes.grid.width() - 1});
  const int stride = gather.source_stride;
  for (int tap = 0; tap < gather.taps; ++tap) {
    const int down = gather.tap_row[tap];
    const int across = gather.tap_column[tap];
    if (down < 0 && height_log2 == 0) boxes.dead_at_top |= 1U << tap;
    if (across < 0 && width_log2 == 0) boxes.dead_at_left |= 1U << tap;
    if (last.row * stride + down >= gather.source.height()) boxes.dead_at_bottom |= 1U << tap;
    if (last.column * stride + across >= gather.source.width()) boxes.dead_at_right |= 1U << tap;
  }
  return boxes;
}

// The shapes of box that waste little beyond the edges, from the widest and then the highest.
std::vector<PixelBoxes> box_candidates(const GatherPlan& gather, int pixels) {
  const auto log2_up = [](int size) {
    return static_cast<int>(std::bit_width(static_cast<unsigned>(size - 1)));
  };
  const PixelGrid map = gather.classes[0].grid;
  const int bits = log2_up(pixels);
  std::vector<PixelBoxes> all;
  for (int width = std::min(bits, log2_up(map.width())); width >= 0; --width) {
    for (int height = std::min(bits - width, log2_up(map.height())); height >= 0; --height)
      all.push_back(boxes_of(gather, pixels, height, width));
  }
  const int fewest = std::ranges::min(all, {}, &PixelBoxes::count).count();
  std::erase_if(all, [&](const PixelBoxes& boxes) { return boxes.count() > fewest + fewest / 2; });
  return all;
}

// Of the block that has most. A tile with fewer steps than this waits for the epilogues instead.
double most_steps(const WgmmaGatherPlan& plan) {
  constexpr int kEpilogueSteps = 4;
  std::vector<int64_t> steps(plan.blocks);
  for (int item = 0; item < plan.items; ++item) {
    const uint32_t dead = plan.boxes.dead_taps(plan.boxes.box(plan.column_tiles.quotient(item)));
    for (const PixelClass& pixels : std::span(plan.gather.classes, plan.gather.class_count)) {
      steps[item % plan.blocks] +=
          std::max(kEpilogueSteps, std::popcount(pixels.taps & ~dead) * plan.panels());
    }
  }
  return static_cast<double>(std::ranges::max(steps));
}

WgmmaGatherPlan with_boxes(const Target& target, WgmmaGatherPlan plan) {
  // With the images first, a row of the source comes back only after two more rows of all images.
  constexpr int64_t kMostCachedRowBytes = 8 << 20;
  const int column_tiles = divide_up(plan.gather.channels, kWgmmaTile);
  plan.column_tiles = FastDivmod(column_tiles);
  const Shape source = plan.terms[0].source;
  const bool rows_stay_cached = source.elements() / source.h * 2 <= kMostCachedRowBytes;
  std::vector<WgmmaGatherPlan> plans;
  for (const PixelBoxes& boxes : box_candidates(plan.gather, kWgmmaTile)) {
    plan.boxes = boxes;
    plan.items = boxes.count() * column_tiles;
    plan.blocks =
        std::min(plan.items, std::max(1, target.multiprocessors / column_tiles) * column_tiles);
    plans.push_back(plan);
    plan.boxes.images_first = true;
    if (rows_stay_cached) plans.push_back(plan);
  }
  if (plan.gather.taps == 1) return std::ranges::min(plans, {}, &WgmmaGatherPlan::items);
  // The widest box has the longest runs of memory, so another must save more than this.
  constexpr double kLeastGain = 0.06;
  std::vector<double> costs(plans.size());
  std::ranges::transform(plans, costs.begin(), most_steps);
  costs.front() *= 1 - kLeastGain;
  return plans[std::ranges::min_element(costs) - costs.begin()];
}

GatherTerm term_of(const GatherPlan& gather) {
  return {{gather.images, gather.source.height(), gather.source.width(), gather.source_channels},
          gather.source_stride,
          divide_up(gather.source_channels, kPanelChannels)};
}

// In steps. Each block goes to the multiprocessor that is free first, in the order of the grid.
int64_t duration(const Target& target, const WgmmaGradientPlan& plan) {
  // To fill the pipeline, write a tile of floats, and read that back.
  constexpr int kOverheadSteps = 24;
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> free_at(
      {}, std::vector<int64_t>(target.multiprocessors));
  int64_t last = 0;
  const int tiles = plan.row_tiles * plan.column_tiles;
  for (int block = 0; block < tiles * plan.splits; ++block) {
    const auto live = plan.live_boxes(block % tiles / plan.row_tiles);
    const int steps = plan.boxes.groups.value() * live.height * live.width;
    const int64_t end = free_at.top() + divide_up(steps, plan.splits) + kOverheadSteps;
    free_at.pop();
    free_at.push(end);
    last = std::max(last, end);
  }
  return last;
}

}  // namespace

size_t WgmmaGatherPlan::parts_bytes() const {
  constexpr int kLineBytes = 128;  // of the cache, for the packed weights
  return divide_up(channel_parts_bytes(kInputGradientSums, gather.channels, parts()), kLineBytes) *
         kLineBytes;
}

size_t WgmmaGatherPlan::packed_bytes() const {
  return size_t{kPackedStepBytes} * packed_steps() * column_tiles.value();
}

size_t WgmmaGatherPlan::scratch_bytes() const {
  return parts_bytes() + packed_bytes() + 2 * sizeof(float) * term_count * padded_channels();
}

WgmmaGatherPlan plan_wgmma_gather(const Target& target, const ConvProblem& problem) {
  const bool is_forward = problem.pass == ConvPass::kForward || problem.pass == ConvPass::kLinear;
  const GatherPlan gather =
      is_forward ? plan_forward(target, problem.shape) : plan_input_gradient(target, problem.shape);
  return with_boxes(target, {.gather = gather, .term_count = 1, .terms = {term_of(gather)}});
}

WgmmaGatherPlan plan_wgmma_gather(const Target& target, std::span<const ConvShape> terms) {
  // With a stride in any term, none can be taken as a plain matrix.
  const ConvShape widest = std::ranges::max(terms, {}, &ConvShape::stride);
  WgmmaGatherPlan plan{.gather = plan_forward(target, widest)};
  for (const ConvShape& shape : terms) {
    plan.terms[plan.term_count++] = {widest.stride == 1 ? as_rows(shape.input) : shape.input,
                                     shape.stride, divide_up(shape.input.c, kPanelChannels)};
  }
  return with_boxes(target, plan);
}

size_t WgmmaGradientPlan::splits_bytes() const {
  return split_bytes(splits, int64_t{forward.channels} * forward.taps * forward.source_channels);
}

size_t WgmmaGradientPlan::scratch_bytes() const {
  return splits_bytes() + channel_parts_bytes(1, forward.channels, splits * consumers_of_a_row());
}

WgmmaGradientPlan plan_wgmma_gradient(const Target& target, const ConvShape& shape, TileKind tile,
                                      int splits) {
  constexpr int kMostWaves = 3;
  WgmmaGradientPlan plan{.forward = plan_forward(target, shape),
                         .panels = divide_up(shape.input.c, kPanelChannels),
                         .consumers_down = tile_size(tile).rows / kWgmmaTile,
                         .row_tiles = divide_up(shape.filters, tile_size(tile).rows)};
  plan.column_tiles = divide_up(plan.forward.taps * plan.panels, plan.tile_panels());
  const int tiles = plan.row_tiles * plan.column_tiles;
  WgmmaGradientPlan best;
  int64_t shortest = std::numeric_limits<int64_t>::max();
  for (const PixelBoxes& boxes : box_candidates(plan.forward, kGradientStepPixels)) {
    plan.boxes = boxes;
    const int most = std::clamp(kMostWaves * target.multiprocessors / tiles, 1, boxes.count());
    for (plan.splits = 1; plan.splits <= most; ++plan.splits) {
      if (const int64_t steps = duration(target, plan); steps < shortest) {
        shortest = steps;
        best = plan;
      }
    }
  }
  // The boxes do not depend on this, so neither does the largest count of splits.
  if (splits != 0) best.splits = splits;
  return best;
}

}  // namespace simclr::cuda
