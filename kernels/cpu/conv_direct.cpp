// Convolution as matrix products over regions of pixels (conv_regions.h). A task gathers a block
// of source rows into its own cache-sized buffer, multiplies, and finishes the tile while it is
// hot.
#include <array>
#include <cstring>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/conv_regions.h"

namespace simclr::cpu {
namespace {

constexpr int kMostRows = 24 * kTileRows;
constexpr int kMostK = 256;
constexpr int kMostFilters = 256;  // of a block of the weight gradient
constexpr int kMostColumns = 256;  // likewise
constexpr int kMostPixels = 128;   // of one product in the weight gradient
constexpr int kLeastPixelsAPart = 1024;
constexpr int64_t kStride = padded_stride(256 + kWidestPanel);
constexpr int64_t kScratchFloats = (2 * kMostPixels + kMostFilters) * kStride;
static_assert(2 * kMostRows * kStride <= kScratchFloats);

// Consecutive rows of the packed weights, and the stretches of a source pixel's neighbourhood that
// they multiply.
struct KBlock {
  struct Segment {
    int64_t offset;
    int length;
  };
  int first = 0;
  int size_k = 0;
  std::vector<Segment> segments;
};

std::vector<KBlock> split_k(const Region& region, int size) {
  const int channels = region.source.c;
  const Blocks cuts(channels, kMostK);
  std::vector<KBlock> blocks;
  for (const AxisGroup::Tap row : region.rows.taps) {
    for (const AxisGroup::Tap column : region.columns.taps) {
      for (int cut = 0; cut < cuts.count; ++cut) {
        const int k = (row.index * size + column.index) * channels + cuts.first(cut);
        const int64_t offset =
            int64_t{row.offset * region.source.w + column.offset} * channels + cuts.first(cut);
        const int length = cuts.length(cut);
        if (blocks.empty() || blocks.back().first + blocks.back().size_k != k ||
            blocks.back().size_k + length > kMostK) {
          blocks.push_back({k, 0, {{offset, 0}}});
        }
        std::vector<KBlock::Segment>& segments = blocks.back().segments;
        if (segments.back().offset + segments.back().length != offset)
          segments.push_back({offset, 0});
        segments.back().length += length;
        blocks.back().size_k += length;
      }
    }
  }
  return blocks;
}

// Copies `length` floats from each pixel to consecutive rows of `out`.
void gather(const float* source, int channels, std::span<const int64_t> pixels, int length,
            float* out) {
  constexpr size_t kRowsAhead = 4;
  for (size_t row = 0; row < pixels.size(); ++row) {
    const float* ahead = source + pixels[std::min(row + kRowsAhead, pixels.size() - 1)] * channels;
    for (int i = 0; i < length; i += 16) __builtin_prefetch(ahead + i);
    std::memcpy(out + row * kStride, source + pixels[row] * channels, length * sizeof(float));
  }
}

// One direction of the convolution, cut into tiles of pixels.
struct Pass {
  struct Tile {
    int region;
    int rows;
    int64_t first;
  };

  Pass(const ConvShape& shape, Direction direction) : regions(find_regions(shape, direction)) {
    for (const Region& region : regions) {
      const Blocks rows(region.pixels(), kMostRows, kTileRows);
      for (int64_t i = 0; i < rows.count; ++i) {
        tiles.push_back({static_cast<int>(k_blocks.size()), rows.length(i), rows.first(i)});
      }
      k_blocks.push_back(split_k(region, shape.size));
    }
    // In the order of the images, so that regions find each other's source pixels in cache.
    std::stable_sort(tiles.begin(), tiles.end(), [&](const Tile& a, const Tile& b) {
      return static_cast<double>(a.first) / regions[a.region].pixels() <
             static_cast<double>(b.first) / regions[b.region].pixels();
    });
  }

  std::vector<Region> regions;
  std::vector<std::vector<KBlock>> k_blocks;  // of each region
  std::vector<Tile> tiles;
};

class DirectConv final : public ConvAlgorithm {
 public:
  DirectConv(Workers& workers, const ConvShape& shape)
      : workers_(workers),
        shape_(shape),
        forward_(shape, Direction::kForward),
        backward_(shape, Direction::kBackward),
        filters_(shape.filters, kMostFilters, 8),
        columns_(shape.size * shape.input.c, kMostColumns, kWidestPanel),
        parts_(
            weight_gradient_parts(weight_blocks(), shape.output().pixels() / kLeastPixelsAPart)) {
    workers.reserve(std::max(packed_weight_floats(shape), parts_ * shape.weights().elements()),
                    kScratchFloats);
  }

  void convolve(Direction direction, const float* source, const float* weights,
                const Epilogue& epilogue) override {
    const Pass& pass = direction == Direction::kForward ? forward_ : backward_;
    const Panels panels = pack_weights(workers_, shape_, direction, weights, workers_.shared());
    EpilogueRun(workers_, epilogue, pass.tiles.size())
        .run([&](int64_t tile, const RowWriter& writer, float* scratch) {
          convolve_tile(pass, pass.tiles[tile], source, panels, writer, scratch);
        });
  }

  void weight_gradient(const float* x, const float* dy, std::span<float> gradient) override {
    float* parts = parts_ > 1 ? workers_.shared() : gradient.data();
    workers_.for_each(parts_ * weight_blocks(), [&](int64_t task, float* scratch) {
      const int64_t part = task / weight_blocks();
      weight_block(task % weight_blocks(), part, x, dy, parts + part * gradient.size(), scratch);
    });
    if (parts_ > 1) add_parts(workers_, parts, parts_, gradient);
  }

 private:
  static void convolve_tile(const Pass& pass, const Pass::Tile& tile, const float* source,
                            const Panels& panels, const RowWriter& writer, float* scratch) {
    const Region& region = pass.regions[tile.region];
    std::array<int64_t, kMostRows> source_memory;
    std::array<int64_t, kMostRows> result_memory;
    const auto sources = std::span(source_memory).first(tile.rows);
    const auto results = std::span(result_memory).first(tile.rows);
    region.locate(tile.first, sources, results);

    GemmArgs args{.m = tile.rows,
                  .n = writer.channels,
                  .a = scratch,
                  .a_stride_m = kStride,
                  .b_stride_k = panels.width,
                  .b_stride_panel = panels.panel_stride(),
                  .c = scratch + kMostRows * kStride,
                  .c_stride_m = kStride};
    for (const KBlock& block : pass.k_blocks[tile.region]) {
      float* gathered = scratch;
      for (const auto [offset, length] : block.segments) {
        gather(source + offset, region.source.c, sources, length, gathered);
        gathered += length;
      }
      args.k = block.size_k;
      args.b = panels.at(block.first, writer.first_channel);
      gemm(args);
      args.accumulate = true;
    }
    // A strided 1x1 filter never reads these pixels: each gets the same row of zeros.
    const bool untouched = !args.accumulate;
    if (untouched) std::fill_n(args.c, writer.channels, 0.0F);
    writer.write(args.c, untouched ? 0 : kStride, results);
  }

  // A block of the weight gradient is some filters by some columns of one row of taps.
  int64_t weight_blocks() const { return filters_.count * shape_.size * columns_.count; }

  void weight_block(int64_t block, int64_t part, const float* x, const float* dy, float* gradient,
                    float* scratch) const {
    const int channels = shape_.input.c;
    const int64_t column_block = block % columns_.count;
    const int tap_row = block / columns_.count % shape_.size;
    const int64_t filter_block = block / columns_.count / shape_.size;
    const int first_column = columns_.first(column_block);
    const int filters = filters_.length(filter_block);
    float* sums = scratch + 2 * kMostPixels * kStride;
    std::fill_n(sums, filters * kStride, 0.0F);

    for (const Region& region : forward_.regions) {
      const int row_offset = tap_row - region.rows.taps.front().index;
      const int region_column = region.columns.taps.front().index * channels;
      const int begin = std::max(first_column, region_column);
      const int end = std::min(first_column + columns_.length(column_block),
                               (region.columns.taps.back().index + 1) * channels);
      if (row_offset < 0 || tap_row > region.rows.taps.back().index || begin >= end) continue;
      const int64_t x_offset =
          int64_t{row_offset} * shape_.input.w * channels + begin - region_column;
      add_region(region, part, x + x_offset, dy + filters_.first(filter_block), scratch,
                 {.m = filters, .n = end - begin, .c = sums + begin - first_column});
    }
    for (int k = 0; k < filters; ++k) {
      const int64_t row = (filters_.first(filter_block) + k) * shape_.size + tap_row;
      std::copy_n(sums + k * kStride, columns_.length(column_block),
                  gradient + row * columns_.total + first_column);
    }
  }

  // args.c += dy^T x, over this part's share of the region.
  void add_region(const Region& region, int64_t part, const float* x, const float* dy,
                  float* scratch, GemmArgs args) const {
    const int64_t first = region.pixels() * part / parts_;
    const int64_t count = region.pixels() * (part + 1) / parts_ - first;
    if (count == 0) return;
    float* gathered_x = scratch + kMostPixels * kStride;
    args.a = scratch;
    args.b = gathered_x;
    args.a_stride_k = args.b_stride_k = args.c_stride_m = kStride;
    args.b_stride_panel = panel_width();
    args.accumulate = true;
    // The last panel reaches into other taps' sums, and must add zeros to them.
    const int padding = round_up(args.n, args.b_stride_panel) - args.n;
    for (int i = 0; padding > 0 && i < kMostPixels; ++i) {
      std::fill_n(gathered_x + i * kStride + args.n, padding, 0.0F);
    }
    std::array<int64_t, kMostPixels> source_memory;
    std::array<int64_t, kMostPixels> result_memory;
    const Blocks pixels(count, kMostPixels);
    for (int64_t i = 0; i < pixels.count; ++i) {
      args.k = pixels.length(i);
      const auto sources = std::span(source_memory).first(args.k);
      const auto results = std::span(result_memory).first(args.k);
      region.locate(first + pixels.first(i), sources, results);
      gather(dy, shape_.filters, results, args.m, scratch);
      gather(x, shape_.input.c, sources, args.n, gathered_x);
      gemm(args);
    }
  }

  Workers& workers_;
  ConvShape shape_;
  Pass forward_;
  Pass backward_;
  Blocks filters_;
  Blocks columns_;
  int64_t parts_;
};

}  // namespace

std::unique_ptr<ConvAlgorithm> make_direct_conv(Workers& workers, const ConvShape& shape) {
  return std::make_unique<DirectConv>(workers, shape);
}

}  // namespace simclr::cpu
