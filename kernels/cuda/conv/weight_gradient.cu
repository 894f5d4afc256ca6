// The weight gradient on tensor cores:
//
//   dw[filter][tap][channel] = sum over pixels of dy[pixel][filter] * x[pixel + tap][channel]
//
// The rows of the product are filters, and its columns are taps and channels. A step is 32 images
// at one output position: its padding is then the same in every row, an address is one addition
// from the last, and a block whose columns share a tap leaves out the positions where that tap is
// padding. (A 1x1 filter at stride 1 counts each pixel as an image, and reads straight through.)
// The steps are cut into splits along blockIdx.y, and a second launch adds those in order.
#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/mma/mainloop.cuh"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

struct Range {
  int first;
  int end;
};

// The output positions along one axis at which a tap `shift` from the centre is not padding.
SIMCLR_DEVICE Range live_positions(int shift, int stride, int inputs, int outputs) {
  return {shift < 0 ? 1 : 0, min(outputs, divide_up(inputs - shift, stride))};
}

template <class Mainloop>
class PixelLoader {
  using Element = typename Mainloop::Instructions::Element;
  using TileA = typename Mainloop::TileA;
  using TileB = typename Mainloop::TileB;

 public:
  SIMCLR_DEVICE PixelLoader(const ConvGeometry& conv, const Element* x, const Element* dy,
                            int first_filter, int first_column)
      : conv_(conv) {
    const int padding = conv.size / 2;
    const int filter = first_filter + TileA::own_chunk() * kGroup;
    const int column = first_column + TileB::own_chunk() * kGroup;
    const int tap = column / conv.channels;
    tap_row_ = tap / conv.size - padding;
    tap_column_ = tap % conv.size - padding;
    dy_ = dy + filter;
    x_ = x + (column - tap * conv.channels);
    dy_images_ = filter < conv.filters ? conv.images : 0;
    x_images_ = tap < conv.size * conv.size ? conv.images : 0;

    rows_ = {0, conv.output.height()};
    columns_ = {0, conv.output.width()};
    const int first_tap = first_column / conv.channels;
    if (first_tap == (first_column + Mainloop::kColumns - 1) / conv.channels) {
      rows_ = live_positions(first_tap / conv.size - padding, conv.stride, conv.input.height(),
                             rows_.end);
      columns_ = live_positions(first_tap % conv.size - padding, conv.stride, conv.input.width(),
                                columns_.end);
    }
  }

  // Moves to the first step of this block's split, and returns how many it has.
  SIMCLR_DEVICE int seek_split() {
    const int width = columns_.end - columns_.first;
    const int area = (rows_.end - rows_.first) * width;
    const int steps = divide_up(conv_.images, kTileK) * area;
    if (steps == 0) return 0;
    const int share = divide_up(steps, static_cast<int>(gridDim.y));
    const int first = min(steps, static_cast<int>(blockIdx.y) * share);
    at_ = {first / area * kTileK, rows_.first + first % area / width,
           columns_.first + first % width};
    return min(share, steps - first);
  }

  SIMCLR_DEVICE Source a(int pass) const {
    const int image = at_.image + TileA::own_row(pass);
    return {dy_ + int64_t{conv_.output.index(image, at_.row, at_.column)} * conv_.filters,
            image < dy_images_};
  }

  SIMCLR_DEVICE Source b(int pass) const {
    const int image = at_.image + TileB::own_row(pass);
    const int row = at_.row * conv_.stride + tap_row_;
    const int column = at_.column * conv_.stride + tap_column_;
    const int images = conv_.input.contains(row, column) ? x_images_ : 0;
    return {x_ + int64_t{conv_.input.index(image, row, column)} * conv_.channels, image < images};
  }

  SIMCLR_DEVICE void advance() {
    const bool row_is_done = at_.column + 1 == columns_.end;
    const bool map_is_done = row_is_done && at_.row + 1 == rows_.end;
    at_.column = row_is_done ? columns_.first : at_.column + 1;
    at_.row = map_is_done ? rows_.first : at_.row + (row_is_done ? 1 : 0);
    at_.image += map_is_done ? kTileK : 0;
  }

 private:
  const ConvGeometry& conv_;
  const Element* x_;  // at this thread's channels, and below its filters
  const Element* dy_;
  int x_images_;  // zero if those lie past the end
  int dy_images_;
  int tap_row_;
  int tap_column_;
  Range rows_;
  Range columns_;
  Pixel at_ = {};
};

template <class Mainloop, class Element>
__global__ void __launch_bounds__(kTileThreads, Mainloop::kResident)
    conv_weight_gradient_kernel(const __grid_constant__ WeightGradientPlan plan, const Element* x,
                                const Element* dy, float* splits) {
  if constexpr (Mainloop::Instructions::kCompiled) {
    const ConvGeometry& conv = plan.geometry;
    const int first_filter = static_cast<int>(blockIdx.x % plan.row_tiles) * Mainloop::kRows;
    const int first_column = static_cast<int>(blockIdx.x / plan.row_tiles) * Mainloop::kColumns;
    PixelLoader<Mainloop> loader(conv, x, dy, first_filter, first_column);
    Mainloop mainloop;
    mainloop.run(loader, loader.seek_split());

    const int columns = conv.size * conv.size * conv.channels;
    const int column =
        first_column + Mainloop::first_warp_column() + EpilogueTile::own_group() * kGroup;
    float* out = splits + int64_t{blockIdx.y} * conv.filters * columns;
    const EpilogueTile staging(0);
#pragma unroll
    for (int down = 0; down < Mainloop::kDown; ++down) {
      staging.write(mainloop.sums[down]);
#pragma unroll
      for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
        const int filter = first_filter + Mainloop::first_warp_row() + down * kFragmentSide +
                           EpilogueTile::own_row(pass);
        if (filter < conv.filters && column < columns) {
          store_group(out + (filter * columns + column), staging.read(pass));
        }
      }
    }
  } else {
    ptx::trap();
  }
}

template <class Instructions, TileKind kKind>
void launch_tile(const Queue& queue, const WeightGradientPlan& plan, const ConvWeightGradient& op,
                 float* splits) {
  using Element = typename Instructions::Element;
  using Mainloop = GemmMainloop<Instructions, kKind, Major::kMN, Major::kMN>;
  static_assert(Mainloop::kSharedBytes >= EpilogueTile::kBlockBytes);
  launch<conv_weight_gradient_kernel<Mainloop, Element>>(
      queue,
      {dim3(plan.row_tiles * plan.column_tiles, plan.splits), kTileThreads, Mainloop::kSharedBytes},
      plan, op.x.as<const Element>(), op.dy.as<const Element>(), splits);
}

}  // namespace

void enqueue_tiled(Queue& queue, const WeightGradientPlan& plan, const ConvWeightGradient& op) {
  const int64_t count = op.shape.weights().elements();
  float* out = op.weight_gradient.data();
  float* splits =
      split_destination(queue.scratch(split_bytes(plan.splits, count)), plan.splits, out);
  with_instructions(queue.target(), [&](auto instructions) {
    using Instructions = decltype(instructions);
    switch (plan.tile) {
      case TileKind::k128x128:
        return launch_tile<Instructions, TileKind::k128x128>(queue, plan, op, splits);
      case TileKind::k128x64:
        return launch_tile<Instructions, TileKind::k128x64>(queue, plan, op, splits);
      case TileKind::k64x128:
        return launch_tile<Instructions, TileKind::k64x128>(queue, plan, op, splits);
      default:
        throw std::logic_error("no weight gradient kernel has the planned tile");
    }
  });
  finish_splits(queue, splits, plan.splits, count, out);
}

}  // namespace simclr::cuda
