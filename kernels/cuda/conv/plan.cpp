#include "kernels/cuda/conv/plan.h"

#include <algorithm>
#include <stdexcept>

namespace simclr::cuda {
namespace {

// A 1x1 filter at stride 1 does not care where one image ends.
ConvShape flattened(ConvShape shape) {
  if (shape.size == 1 && shape.stride == 1) {
    shape.input = {static_cast<int>(shape.input.pixels()), 1, 1, shape.input.c};
  }
  return shape;
}

bool fills_tiles_of_128(int size) {
  const int side = tile_size(TileKind::k128x128).columns;
  return divide_up(size, side / 2) % 2 == 0 || size > 4 * side;
}

TileKind choose_gather_tile(const Target& target, const GatherPlan& plan) {
  // Up to this K the operands and the epilogue take longer to move than to multiply.
  constexpr int kShortK = 128;
  if (plan.taps * plan.source_channels <= kShortK * plan.class_count) return TileKind::k128x64;
  const TileKind kind = fills_tiles_of_128(plan.channels) ? TileKind::k128x128 : TileKind::k256x64;
  // A block that is alone on its multiprocessor leaves it idle at each barrier. So it would be on a
  // T4, and Turing's instructions have no 256x64 kernel.
  if (kind == TileKind::k256x64 &&
      (target.turing() || resident_blocks(target, tile_block(kind, target.turing())) < 2)) {
    return TileKind::k128x64;
  }
  const int64_t blocks = divide_up(int64_t{plan.images} * plan.out.area(), tile_size(kind).rows) *
                         divide_up(plan.channels, tile_size(kind).columns);
  return blocks >= target.multiprocessors ? kind : TileKind::k128x64;
}

// The pairs of a position and a tap in which the tap is not padding.
int live_taps(const GatherPlan& plan, const PixelClass& pixels) {
  int count = 0;
  for (int position = 0; position < pixels.grid.area(); ++position) {
    const Pixel pixel = pixels.grid.pixel(position);
    for (int tap = 0; tap < plan.taps; ++tap) {
      count += (pixels.taps >> tap & 1) != 0 &&
               plan.source.contains(pixel.row * plan.source_stride + plan.tap_row[tap],
                                    pixel.column * plan.source_stride + plan.tap_column[tap]);
    }
  }
  return count;
}

// Skipped padding has to outweigh the part-filled last tile of images at every position.
bool is_cheaper_by_position(const GatherPlan& plan, int tile_rows) {
  constexpr int kLargestTinyMap = 64;
  if (plan.taps == 1 || plan.classes[0].grid.area() > kLargestTinyMap) return false;
  int64_t by_position = 0;
  int64_t in_order = 0;
  for (int i = 0; i < plan.class_count; ++i) {
    const PixelClass& pixels = plan.classes[i];
    by_position += int64_t{divide_up(plan.images, tile_rows)} * live_taps(plan, pixels);
    in_order += int64_t{divide_up(plan.images * pixels.grid.area(), tile_rows)} *
                __builtin_popcount(pixels.taps);
  }
  return by_position < in_order;
}

GatherPlan begin_gather(Shape source, Shape out, int size) {
  if (size * size > kMostTaps) throw std::invalid_argument("a 7x7 filter has too many taps");
  return {.images = source.n,
          .source_channels = source.c,
          .channels = out.c,
          .source = {source.h, source.w},
          .out = {out.h, out.w},
          .taps = size * size};
}

GatherPlan with_tiles(const Target& target, GatherPlan plan, std::optional<TileKind> tile) {
  plan.tile = tile ? *tile : choose_gather_tile(target, plan);
  const TileSize size = tile_size(plan.tile);
  const int area = plan.classes[0].grid.area();
  plan.by_position = is_cheaper_by_position(plan, size.rows);
  plan.row_tiles = plan.by_position ? divide_up(plan.images, size.rows) * area
                                    : divide_up(plan.images * area, size.rows);
  plan.column_tiles = divide_up(plan.channels, size.columns);
  return plan;
}

// Tensor cores cut their sums off instead of rounding, which shrinks a sum by some 4e-8 a product.
// That is far below the rounding of the inputs, so sums are kept short only while it costs nothing.
int splits_for_accuracy(int steps, const ConvShape& shape) {
  constexpr int kShortSum = 32;
  constexpr int64_t kNegligibleFloats = 1 << 18;
  return static_cast<int>(std::min<int64_t>(divide_up(steps, kShortSum),
                                            kNegligibleFloats / shape.weights().elements()));
}

}  // namespace

GatherPlan plan_forward(const Target& target, const ConvShape& shape,
                        std::optional<TileKind> tile) {
  const ConvShape flat = flattened(shape);
  GatherPlan plan = begin_gather(flat.input, flat.output(), flat.size);
  plan.source_stride = flat.stride;
  for (int tap = 0; tap < plan.taps; ++tap) {
    plan.tap_row[tap] = tap / flat.size - flat.padding();
    plan.tap_column[tap] = tap % flat.size - flat.padding();
  }
  plan.classes[plan.class_count++] = {.grid = plan.out, .taps = (1U << plan.taps) - 1};
  return with_tiles(target, plan, tile);
}

GatherPlan plan_input_gradient(const Target& target, const ConvShape& shape,
                               std::optional<TileKind> tile) {
  const ConvShape flat = flattened(shape);
  const int stride = flat.stride;
  GatherPlan plan = begin_gather(flat.output(), flat.input, flat.size);
  plan.out_stride = stride;
  for (int row = 0; row < std::min(stride, flat.input.h); ++row) {
    for (int column = 0; column < std::min(stride, flat.input.w); ++column) {
      PixelClass pixels{
          {divide_up(flat.input.h - row, stride), divide_up(flat.input.w - column, stride)},
          row,
          column};
      for (int tap = 0; tap < plan.taps; ++tap) {
        const int down = row + flat.padding() - tap / flat.size;
        const int across = column + flat.padding() - tap % flat.size;
        if (down % stride != 0 || across % stride != 0) continue;
        pixels.taps |= 1U << tap;
        plan.tap_row[tap] = down / stride;
        plan.tap_column[tap] = across / stride;
      }
      plan.classes[plan.class_count++] = pixels;
    }
  }
  return with_tiles(target, plan, tile);
}

WindowPlan plan_window(const Target& target, const ConvShape& shape) {
  GatherPlan gather = begin_gather(shape.input, shape.output(), 1);
  gather.source_stride = shape.stride;
  gather.classes[gather.class_count++] = {.grid = gather.out};
  return {with_tiles(target, gather, kWindowTile), shape.size, FastDivmod(shape.input.c),
          FastDivmod(shape.size * shape.input.c)};
}

ConvGeometry geometry_of(const ConvShape& shape) {
  const Shape in = shape.input;
  const Shape out = shape.output();
  return {in.n, in.c, shape.filters, shape.size, shape.stride, {in.h, in.w}, {out.h, out.w}};
}

WeightGradientPlan plan_weight_gradient(const Target& target, const ConvShape& shape,
                                        std::optional<TileKind> tile) {
  // Writing a tile of floats and reading it back moves as many bytes as this many steps.
  constexpr int kOverheadSteps = 8;
  WeightGradientPlan plan{.geometry = geometry_of(flattened(shape))};
  const int columns = shape.size * shape.size * shape.input.c;
  if (tile) {
    plan.tile = *tile;
  } else if (!fills_tiles_of_128(shape.filters)) {
    plan.tile = TileKind::k64x128;
  } else if (!fills_tiles_of_128(columns)) {
    plan.tile = TileKind::k128x64;
  }
  plan.row_tiles = divide_up(shape.filters, tile_size(plan.tile).rows);
  plan.column_tiles = divide_up(columns, tile_size(plan.tile).columns);
  const int steps = plan.steps();
  const int resident = resident_blocks(target, tile_block(plan.tile, target.turing()));
  plan.splits = choose_splits(plan.row_tiles * plan.column_tiles, steps, kOverheadSteps,
                              target.multiprocessors * resident);
  plan.splits = std::max(plan.splits, splits_for_accuracy(steps, shape));
  return plan;
}

int plain_weight_gradient_splits(const Target& target, const ConvShape& shape) {
  constexpr int kOverheadPixels = 32;
  const auto blocks = static_cast<int>(divide_up(shape.weights().elements(), 4 * kSweepThreads));
  return choose_splits(blocks, static_cast<int>(shape.output().pixels()), kOverheadPixels,
                       target.multiprocessors * resident_blocks(target, kPlainGradientBlock));
}

StemPlan plan_stem(const Target& target, const ConvShape& shape) {
  const Shape out = shape.output();
  StemPlan plan{.geometry = geometry_of(shape),
                .tiles = {divide_up(out.h, kStemTileHeight), divide_up(out.w, kStemTileWidth)}};
  plan.tile_count = out.n * plan.tiles.area();
  plan.filter_tiles = divide_up(shape.filters, kStemTileFilters);
  const auto blocks = [&](const BlockNeeds& block) {
    return std::clamp(target.multiprocessors * resident_blocks(target, block) / plan.filter_tiles,
                      1, plan.tile_count);
  };
  plan.forward_blocks = blocks(stem_forward_block(shape.size));
  plan.gradient_blocks = blocks(kStemGradientBlock);
  plan.backward_blocks = blocks(kStemBackwardBlock);
  return plan;
}

}  // namespace simclr::cuda
