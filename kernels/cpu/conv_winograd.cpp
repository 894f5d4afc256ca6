// 3x3 convolution at stride 1 by Winograd's algorithm, in all three passes. A task transforms a
// block of tiles into its own memory, laid out [tile][point][channel], takes one matrix product for
// each of the n x n points, and transforms back.
#include <array>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/winograd_transforms.h"

namespace simclr::cpu {
namespace {

constexpr int kGradientChannels = 128;  // of a block of the weight gradient, both ways
constexpr int kGradientTiles = 64;      // of one product in the weight gradient
constexpr int kLeastTilesAPart = 256;

using Inputs = std::array<const float*, kMostWinogradPoints>;
using Outputs = std::array<float*, kMostWinogradPoints>;

template <class Pointers, class Pointer>
Pointers spaced(Pointer first, int count, int64_t stride) {
  Pointers pointers{};
  for (int i = 0; i < count; ++i) pointers[i] = first + i * stride;
  return pointers;
}

// The strides of a transformed block.
struct Layout {
  Layout(int points, int64_t channels)
      : point(padded_stride(round_up(channels, kWidestPanel))),
        row(padded_stride(points * point)) {}
  int64_t point;
  int64_t row;
};

class WinogradConv final : public ConvAlgorithm {
 public:
  WinogradConv(Workers& workers, const ConvShape& shape, int tile)
      : workers_(workers),
        shape_(shape),
        tile_(tile),
        points_((tile + 2) * (tile + 2)),
        tiles_down_(divide_up(shape.input.h, tile)),
        tiles_across_(divide_up(shape.input.w, tile)),
        widest_(std::max(shape.input.c, shape.filters)),
        // Narrow layers' blocks fit L2. Wide ones' cannot, and rather stream their filters less.
        tiles_(shape.input.n * tiles_down_ * tiles_across_, (widest_ <= 64 ? 4 : 11) * kTileRows,
               kTileRows),
        filters_(shape.filters, kGradientChannels, 8),
        channels_(shape.input.c, kGradientChannels, kWidestPanel),
        parts_(weight_gradient_parts(filters_.count * channels_.count,
                                     tiles_.total / kLeastTilesAPart)),
        zeros_(widest_) {
    const int64_t convolving = 2 * tiles_.size * Layout(points_, widest_).row;
    const int64_t gradient = (2 * kGradientTiles + kGradientChannels) * gradient_layout().row;
    workers.reserve(std::max(packed_weight_floats(shape) + points_ * filter_point_stride(),
                             parts_ * shape.weights().elements()),
                    std::max(convolving, gradient));
  }

  void convolve(Direction direction, const float* source, const float* weights,
                const Epilogue& epilogue) override {
    const Panels filters = transform_filters(direction, weights);
    EpilogueRun(workers_, epilogue, tiles_.count)
        .run([&](int64_t block, const RowWriter& writer, float* scratch) {
          convolve_block(block, source, filters, writer, scratch);
        });
  }

  void weight_gradient(const float* x, const float* dy, std::span<float> gradient) override {
    const int64_t blocks = filters_.count * channels_.count;
    float* parts = parts_ > 1 ? workers_.shared() : gradient.data();
    workers_.for_each(parts_ * blocks, [&](int64_t task, float* scratch) {
      const int64_t part = task / blocks;
      weight_block(task % blocks, part, x, dy, parts + part * gradient.size(), scratch);
    });
    if (parts_ > 1) add_parts(workers_, parts, parts_, gradient);
  }

 private:
  int64_t filter_point_stride() const { return padded_stride(packed_weight_floats(shape_) / 9); }
  Layout gradient_layout() const { return {points_, std::max(filters_.size, channels_.size)}; }

  // Calls visit(i, pixel) for the pixels of a tile and a margin around it; -1 is outside the map.
  template <class Visit>
  void for_each_pixel(int64_t tile, int margin, const Visit& visit) const {
    const Shape map = shape_.input;
    const int left = tile % tiles_across_ * tile_ - margin;
    const int top = tile / tiles_across_ % tiles_down_ * tile_ - margin;
    const int64_t image = tile / tiles_across_ / tiles_down_;
    const int side = tile_ + 2 * margin;
    int i = 0;
    for (int y = top; y < top + side; ++y) {
      for (int x = left; x < left + side; ++x) {
        const bool inside = y >= 0 && y < map.h && x >= 0 && x < map.w;
        visit(i++, inside ? (image * map.h + y) * map.w + x : -1);
      }
    }
  }

  // `source` points at the first of `channels` channels, in a tensor that has `all_channels`.
  void transform_tiles(Transform transform, int64_t first, int count, const float* source,
                       int all_channels, int channels, float* out, Layout layout) const {
    const int margin = transform == Transform::kInput ? 1 : 0;
    for (int tile = 0; tile < count; ++tile, out += layout.row) {
      Inputs in;
      for_each_pixel(first + tile, margin, [&](int i, int64_t pixel) {
        in[i] = pixel < 0 ? zeros_.data() : source + pixel * all_channels;
      });
      winograd_transform(transform, tile_, in.data(),
                         spaced<Outputs>(out, points_, layout.point).data(), channels);
    }
  }

  // Returns the first point's panels. The input gradient's filter is the forward one turned round.
  Panels transform_filters(Direction direction, const float* weights) const {
    const bool forward = direction == Direction::kForward;
    const Panels packed = pack_weights(workers_, shape_, direction, weights, workers_.shared());
    const Panels filters{workers_.shared() + packed_weight_floats(shape_), packed.size_k / 9};
    const int64_t tap_stride = filters.panel_stride();
    const int columns = forward ? shape_.filters : shape_.input.c;
    workers_.for_each(divide_up(columns, packed.width), [&](int64_t panel, float*) {
      const float* taps = packed.at(0, panel * packed.width);
      const auto in = forward ? spaced<Inputs>(taps, 9, tap_stride)
                              : spaced<Inputs>(taps + 8 * tap_stride, 9, -tap_stride);
      const auto out =
          spaced<Outputs>(filters.at(0, panel * packed.width), points_, filter_point_stride());
      winograd_transform(Transform::kFilter, tile_, in.data(), out.data(), tap_stride);
    });
    return filters;
  }

  void convolve_block(int64_t block, const float* source, const Panels& filters,
                      const RowWriter& writer, float* scratch) const {
    const int count = tiles_.length(block);
    const int size_k = filters.size_k;
    const Layout in(points_, size_k);
    const Layout out(points_, writer.channels);
    float* products = scratch + count * in.row;
    transform_tiles(Transform::kInput, tiles_.first(block), count, source, size_k, size_k, scratch,
                    in);
    for (int point = 0; point < points_; ++point) {
      gemm({.m = count,
            .n = writer.channels,
            .k = size_k,
            .a = scratch + point * in.point,
            .a_stride_m = in.row,
            .b = filters.at(0, writer.first_channel) + point * filter_point_stride(),
            .b_stride_k = filters.width,
            .b_stride_panel = filters.panel_stride(),
            .c = products + point * out.point,
            .c_stride_m = out.row});
    }

    alignas(64) std::array<float, 17 * RowWriter::kMaxChannels> rows;
    float* discarded = &rows[16 * RowWriter::kMaxChannels];
    for (int tile = 0; tile < count; ++tile, products += out.row) {
      Outputs results;
      std::array<int64_t, 16> pixels;
      size_t kept = 0;
      for_each_pixel(tiles_.first(block) + tile, 0, [&](int i, int64_t pixel) {
        results[i] = pixel < 0 ? discarded : &rows[kept * writer.channels];
        if (pixel >= 0) pixels[kept++] = pixel;
      });
      winograd_transform(Transform::kOutput, tile_,
                         spaced<Inputs>(products, points_, out.point).data(), results.data(),
                         writer.channels);
      writer.write(rows.data(), writer.channels, {pixels.data(), kept});
    }
  }

  void weight_block(int64_t block, int64_t part, const float* x, const float* dy, float* gradient,
                    float* scratch) const {
    const int64_t first_filter = filters_.first(block / channels_.count);
    const int64_t first_channel = channels_.first(block % channels_.count);
    const int filters = filters_.length(block / channels_.count);
    const int channels = channels_.length(block % channels_.count);
    const Layout layout = gradient_layout();
    float* transformed_dy = scratch;
    float* transformed_x = scratch + kGradientTiles * layout.row;
    float* sums = transformed_x + kGradientTiles * layout.row;

    const int64_t begin = tiles_.total * part / parts_;
    const Blocks tiles(tiles_.total * (part + 1) / parts_ - begin, kGradientTiles);
    for (int64_t i = 0; i < tiles.count; ++i) {
      const int64_t first = begin + tiles.first(i);
      transform_tiles(Transform::kOutputGradient, first, tiles.length(i), dy + first_filter,
                      shape_.filters, filters, transformed_dy, layout);
      transform_tiles(Transform::kInput, first, tiles.length(i), x + first_channel, shape_.input.c,
                      channels, transformed_x, layout);
      for (int point = 0; point < points_; ++point) {
        gemm({.m = filters,
              .n = channels,
              .k = tiles.length(i),
              .a = transformed_dy + point * layout.point,
              .a_stride_k = layout.row,
              .b = transformed_x + point * layout.point,
              .b_stride_k = layout.row,
              .b_stride_panel = panel_width(),
              .c = sums + point * layout.point,
              .c_stride_m = layout.row,
              .accumulate = i > 0});
      }
    }
    for (int k = 0; k < filters; ++k) {
      float* filter = gradient + (first_filter + k) * 9 * shape_.input.c + first_channel;
      winograd_transform(Transform::kFilterGradient, tile_,
                         spaced<Inputs>(sums + k * layout.row, points_, layout.point).data(),
                         spaced<Outputs>(filter, 9, shape_.input.c).data(), channels);
    }
  }

  Workers& workers_;
  ConvShape shape_;
  int tile_;
  int points_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int widest_;
  Blocks tiles_;
  Blocks filters_;
  Blocks channels_;
  int64_t parts_;
  std::vector<float> zeros_;
};

}  // namespace

std::unique_ptr<ConvAlgorithm> make_winograd_conv(Workers& workers, const ConvShape& shape,
                                                  int tile) {
  return std::make_unique<WinogradConv>(workers, shape, tile);
}

}  // namespace simclr::cpu
