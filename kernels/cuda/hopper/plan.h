// The tiles and grids of Hopper's kernels. Plain arithmetic, without CUDA.
#pragma once

#include <span>

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/conv/problem.h"

namespace simclr::cuda {

// The TMA moves panels: rows of 128 bytes, one for each pixel of a box.
inline constexpr int kPanelChannels = 64;
inline constexpr int kPanelRowBytes = kPanelChannels * sizeof(Half);

// A warpgroup's sums are a square of this side. A block has two such consumers, and a warpgroup of
// which one thread starts the copies.
inline constexpr int kWgmmaTile = 128;
inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kConsumers = 2;
inline constexpr int kConsumerWarps = kConsumers * kWarpgroupThreads / kWarpSize;
inline constexpr int kHopperThreads = (1 + kConsumers) * kWarpgroupThreads;

// Boxes of images x rows x columns that cover a batch of maps. Each side is a power of two.
struct PixelBoxes {
  int width_log2 = 0;
  int height_log2 = 0;
  int images = 0;     // of a box
  PixelGrid grid;     // of the boxes on one map
  FastDivmod groups;  // of images
  bool images_first = false;
  // The taps at which a box on that side of the grid reads nothing but padding.
  uint32_t dead_at_top = 0;
  uint32_t dead_at_bottom = 0;
  uint32_t dead_at_left = 0;
  uint32_t dead_at_right = 0;

  int count() const { return groups.value() * grid.area(); }

  // A box is named by its group of images and its place in `grid`.
  SIMCLR_HOST_DEVICE Pixel box(int number) const {
    if (!images_first) return grid.pixel(number);
    const int place = groups.quotient(number);
    const Pixel at = grid.pixel(place);
    return {number - place * groups.value(), at.row, at.column};
  }

  // Within a box, pixels are numbered in NHW order.
  SIMCLR_HOST_DEVICE Pixel pixel(Pixel box, int number = 0) const {
    const int line = number >> width_log2;
    return {box.image * images + (line >> height_log2),
            (box.row << height_log2) + (line & ((1 << height_log2) - 1)),
            (box.column << width_log2) + (number & ((1 << width_log2) - 1))};
  }

  SIMCLR_HOST_DEVICE uint32_t dead_taps(Pixel box) const {
    return (box.row == 0 ? dead_at_top : 0) | (box.row + 1 == grid.height() ? dead_at_bottom : 0) |
           (box.column == 0 ? dead_at_left : 0) |
           (box.column + 1 == grid.width() ? dead_at_right : 0);
  }
};

// ---- Forward passes and input gradients ----

inline constexpr int kPackedStepBytes = kWgmmaTile * kPanelRowBytes;  // of the weights

// Epilogues number the groups of the result in an int.
inline constexpr uint32_t kMostWgmmaGroups = 1U << 31;

// One of the convolutions that a product adds up. Only the fused batch norm has two.
struct GatherTerm {
  Shape source;
  int stride = 1;
  int panels = 0;  // of the source's channels
};

// An item is a box of pixels and a tile of channels, in every class of `gather`. The blocks take
// the items in turn.
struct WgmmaGatherPlan {
  GatherPlan gather;  // its tiles are not used
  int term_count = 0;
  GatherTerm terms[2];
  PixelBoxes boxes;
  FastDivmod column_tiles;
  int items = 0;
  int blocks = 0;  // a multiple of the column tiles, which only a launch that takes sums needs

  SIMCLR_HOST_DEVICE int panels() const { return terms[0].panels + terms[1].panels; }
  SIMCLR_HOST_DEVICE int packed_steps() const { return gather.taps * panels(); }
  SIMCLR_HOST_DEVICE int padded_channels() const { return column_tiles.value() * kWgmmaTile; }

  // Of the channel sums. Each warp writes one, so a block has to keep to one tile of channels.
  int parts() const { return blocks / column_tiles.value() * kConsumerWarps; }

  // Scratch holds the parts, the packed weights, and a scale and a shift for each term and channel.
  size_t parts_bytes() const;
  size_t packed_bytes() const;
  size_t scratch_bytes() const;
};

WgmmaGatherPlan plan_wgmma_gather(const Target& target, const ConvProblem& problem);
// Of a sum of 1x1 convolutions whose outputs have the same shape.
WgmmaGatherPlan plan_wgmma_gather(const Target& target, std::span<const ConvShape> terms);

// ---- Weight gradient ----

inline constexpr int kGradientStepPixels = 64;

// The rows of the product are filters, and its columns are the panels of each tap in turn.
struct WgmmaGradientPlan {
  GatherPlan forward;  // for its taps
  PixelBoxes boxes;    // of the output's pixels; each is a step
  int panels = 0;      // of one tap
  int consumers_down = 0;
  int row_tiles = 0;
  int column_tiles = 0;
  int splits = 0;

  SIMCLR_HOST_DEVICE int consumers_across() const { return kConsumers / consumers_down; }
  SIMCLR_HOST_DEVICE int tile_panels() const {
    return consumers_across() * kWgmmaTile / kPanelChannels;
  }
  // The consumers that see the same filters in one split.
  SIMCLR_HOST_DEVICE int consumers_of_a_row() const { return column_tiles * consumers_across(); }

  // The boxes of one map at which some tap of these columns is not padding.
  struct LiveBoxes {
    int first_row;
    int first_column;
    int height;
    int width;
  };
  SIMCLR_HOST_DEVICE LiveBoxes live_boxes(int column_tile) const {
    const int first_tap = column_tile * tile_panels() / panels;
    const int last_tap = ((column_tile + 1) * tile_panels() - 1) / panels;
    const uint32_t taps = ((2U << last_tap) - (1U << first_tap)) & ((1U << forward.taps) - 1);
    const auto skipped = [&](uint32_t dead) { return (taps & ~dead) == 0 ? 1 : 0; };
    const int top = skipped(boxes.dead_at_top);
    const int left = skipped(boxes.dead_at_left);
    const int height = boxes.grid.height() - top - skipped(boxes.dead_at_bottom);
    const int width = boxes.grid.width() - left - skipped(boxes.dead_at_right);
    return {top, left, height < 0 ? 0 : height, width < 0 ? 0 : width};
  }

  // Scratch holds the splits, and then the parts of a linear layer's bias gradient.
  size_t splits_bytes() const;
  size_t scratch_bytes() const;
};

// `tile` is k256x128 or k128x256. `splits` is 0 for an estimate.
WgmmaGradientPlan plan_wgmma_gradient(const Target& target, const ConvShape& shape, TileKind tile,
                                      int splits);

}  // namespace simclr::cuda
