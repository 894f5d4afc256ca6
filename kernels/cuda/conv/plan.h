// The convolution kernels' default tiles, and their grids. Plain arithmetic, without CUDA.
#pragma once

#include <cstddef>
#include <optional>

#include "kernels/cuda/common.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/target.h"
#include "kernels/ops/op.h"

namespace simclr::cuda {

// ---- Tiles of the implicit matrix products ----

enum class TileKind : uint8_t {
  k128x128,  // the fewest bytes for each product
  k256x64,   // as dense in a warp, for 64 channels
  k128x64,   // more blocks at once: for a short K, which waits for memory, and for small grids
  k64x128,   // for the weight gradient of 64 filters
  k256x128,  // this and the next are for the weight gradient on wgmma
  k128x256,
};

struct TileSize {
  int rows;
  int columns;
};

SIMCLR_HOST_DEVICE constexpr TileSize tile_size(TileKind kind) {
  if (kind == TileKind::k128x128) return {128, 128};
  if (kind == TileKind::k256x64) return {256, 64};
  if (kind == TileKind::k256x128) return {256, 128};
  if (kind == TileKind::k128x256) return {128, 256};
  return kind == TileKind::k128x64 ? TileSize{128, 64} : TileSize{64, 128};
}

inline constexpr int kTileK = 32;

SIMCLR_HOST_DEVICE constexpr int pipeline_stages(bool turing) { return turing ? 2 : 3; }

// Of the main loop. Turing's loop holds the next step in registers, and so needs more of them.
SIMCLR_HOST_DEVICE constexpr BlockNeeds tile_block(TileKind kind, bool turing) {
  const TileSize size = tile_size(kind);
  const int stage_bytes = (size.rows + size.columns) * kTileK * static_cast<int>(sizeof(Half));
  return {kTileThreads, pipeline_stages(turing) * stage_bytes,
          turing || kind == TileKind::k128x128 || kind == TileKind::k256x64 ? 2 : 3};
}

// ---- Forward and input gradient ----

inline constexpr int kMostTaps = 9;

// The output pixels (first_row + out_stride * i, first_column + out_stride * j) for (i, j) in
// `grid`, and the filter taps that reach them.
struct PixelClass {
  PixelGrid grid;
  int first_row = 0;
  int first_column = 0;
  uint32_t taps = 0;  // a bit for each
};

// Both operations gather: output (i, j) of a class sums, over its taps and source channels, the
// source at (source_stride * i + tap_row, source_stride * j + tap_column). The input gradient at
// stride 2 has four classes, by parity, and each tap belongs to one of them; all else has one.
struct GatherPlan {
  TileKind tile = TileKind::k128x64;
  // On a tiny map a tile is one position of many images, and skips the taps that are padding there.
  bool by_position = false;
  int images = 0;
  int source_channels = 0;
  int channels = 0;  // of the output
  PixelGrid source;
  PixelGrid out;
  int source_stride = 1;
  int out_stride = 1;
  int taps = 0;
  int tap_row[kMostTaps] = {};
  int tap_column[kMostTaps] = {};
  int class_count = 0;
  PixelClass classes[4];
  int row_tiles = 0;  // of the largest class
  int column_tiles = 0;

  int parts() const { return row_tiles * class_count; }
};

// Without a `tile`, the one that is estimated to be fastest; here and below.
GatherPlan plan_forward(const Target& target, const ConvShape& shape,
                        std::optional<TileKind> tile = {});
GatherPlan plan_input_gradient(const Target& target, const ConvShape& shape,
                               std::optional<TileKind> tile = {});

// A forward pass whose K runs straight through the filter's window. `gather` has no taps.
struct WindowPlan {
  GatherPlan gather;
  int size = 0;
  FastDivmod channels;
  FastDivmod row_length;  // size * channels

  SIMCLR_HOST_DEVICE int length() const { return size * row_length.value(); }
};

inline constexpr TileKind kWindowTile = TileKind::k128x64;

WindowPlan plan_window(const Target& target, const ConvShape& shape);

// ---- Weight gradient ----

// What the kernels need of a ConvShape.
struct ConvGeometry {
  int images = 0;
  int channels = 0;
  int filters = 0;
  int size = 1;
  int stride = 1;
  PixelGrid input;
  PixelGrid output;
};

ConvGeometry geometry_of(const ConvShape& shape);

struct WeightGradientPlan {
  TileKind tile = TileKind::k128x128;
  ConvGeometry geometry;
  int row_tiles = 0;     // over filters
  int column_tiles = 0;  // over taps and channels
  int splits = 0;

  int steps() const { return divide_up(geometry.images, kTileK) * geometry.output.area(); }
};

WeightGradientPlan plan_weight_gradient(const Target& target, const ConvShape& shape,
                                        std::optional<TileKind> tile = {});

inline constexpr BlockNeeds kPlainGradientBlock{kSweepThreads, 0, 4};

int plain_weight_gradient_splits(const Target& target, const ConvShape& shape);

// ---- Stem ----

inline constexpr int kStemTileHeight = 8;  // in output pixels
inline constexpr int kStemTileWidth = 16;
inline constexpr int kStemTileFilters = 64;

// conv/stem.cu lays out the shared memory. The forward pass holds 4 KB for each row of a filter.
SIMCLR_HOST_DEVICE constexpr BlockNeeds stem_forward_block(int filter_size) {
  return {kTileThreads, (26 + 4 * filter_size) * 1024, 3};
}
inline constexpr BlockNeeds kStemGradientBlock{kTileThreads, 24 * 1024, 2};
inline constexpr BlockNeeds kStemBackwardBlock{kTileThreads, 34 * 1024, 2};

struct StemPlan {
  ConvGeometry geometry;
  PixelGrid tiles;  // of one image
  int tile_count = 0;
  int filter_tiles = 0;
  int forward_blocks = 0;  // for each filter tile; they stride over the pixel tiles
  int gradient_blocks = 0;
  int backward_blocks = 0;  // of a StemBackward
};

StemPlan plan_stem(const Target& target, const ConvShape& shape);

}  // namespace simclr::cuda
