// The kernel behind the forward convolution and the input gradient (see GatherPlan):
//
//   out[pixel][channel] = sum over taps and depth of source[pixel + tap][depth] * weight
//
// The rows of the product are pixels and its columns are output channels; a step is 32 source
// channels of one tap. Weights are [filter][tap][input channel], so the forward pass reads tile
// rows along the extent, and the input gradient along the depth: nothing is ever transposed in
// memory. Blocks run through the column tiles, then the classes, then the row tiles, so that those
// which read the same source are in flight together.
#pragma once

#include <algorithm>

#include "kernels/cuda/mma/mainloop.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {

// Which pixels and channels a block computes.
template <class Product>
struct GatherTile {
  const GatherPlan& plan;
  int part;
  int first_channel;
  const PixelClass& pixels;
  int first_row;  // the class's number of the tile's first pixel
  int row_step;

  SIMCLR_DEVICE explicit GatherTile(const GatherPlan& given)
      : plan(given),
        part(static_cast<int>(blockIdx.x / plan.column_tiles)),
        first_channel(static_cast<int>(blockIdx.x % plan.column_tiles) * Product::kColumns),
        pixels(plan.classes[part % plan.class_count]) {
    const int tile = part / plan.class_count;
    const int area = pixels.grid.area();
    first_row = plan.by_position ? tile / area * area * Product::kRows + tile % area
                                 : tile * Product::kRows;
    row_step = plan.by_position ? area : 1;
  }

  // Rows past the end belong to images past the end.
  SIMCLR_DEVICE Pixel pixel(int row) const { return pixels.grid.pixel(first_row + row * row_step); }

  // -1 past the end.
  SIMCLR_DEVICE int out_pixel(int row) const {
    const Pixel at = pixel(row);
    if (at.image >= plan.images) return -1;
    return plan.out.index(at.image, pixels.first_row + at.row * plan.out_stride,
                          pixels.first_column + at.column * plan.out_stride);
  }
};

template <class Product, Rows kWeightRows>
class GatherLoader {
  using Element = typename Product::Instructions::Element;
  using Left = typename Product::LeftTile;
  using Right = typename Product::RightTile;

 public:
  SIMCLR_DEVICE GatherLoader(const GatherTile<Product>& tile, const Element* source,
                             const Element* weights)
      : plan_(tile.plan), source_(source), weights_(weights), first_channel_(tile.first_channel) {
    // One more than this thread's rows: the tile's first, which decides the taps of the block.
    Pixel at[Left::kPasses + 1];
    uint32_t inside[Left::kPasses + 1] = {};
#pragma unroll
    for (int pass = 0; pass <= Left::kPasses; ++pass) {
      at[pass] = tile.pixel(pass < Left::kPasses ? Left::own_row(pass) : 0);
      at[pass].row *= plan_.source_stride;
      at[pass].column *= plan_.source_stride;
    }
#pragma unroll 1
    for (uint32_t taps = tile.pixels.taps; taps != 0; taps &= taps - 1) {
      const int tap = lowest(taps);
#pragma unroll
      for (int pass = 0; pass <= Left::kPasses; ++pass) {
        const bool is_inside = plan_.source.contains(at[pass].row + plan_.tap_row[tap],
                                                     at[pass].column + plan_.tap_column[tap]);
        inside[pass] |= is_inside ? 1U << tap : 0;
      }
    }
#pragma unroll
    for (int pass = 0; pass < Left::kPasses; ++pass) {
      const bool exists = at[pass].image < plan_.images;
      pixels_[pass] =
          exists ? plan_.source.index(at[pass].image, at[pass].row, at[pass].column) : 0;
      inside_[pass / kMasksPerWord] |= exists ? inside[pass] << mask_shift(pass) : 0;
    }
    taps_ = plan_.by_position ? inside[Left::kPasses] : tile.pixels.taps;
    if (at[Left::kPasses].image >= plan_.images) taps_ = 0;
  }

  // Before the first advance().
  SIMCLR_DEVICE int steps() const { return __popc(taps_) * divide_up(plan_.depth, kStepDepth); }

  SIMCLR_DEVICE Source left(int pass) const {
    const int tap = lowest(taps_);
    const int shift = plan_.tap_row[tap] * plan_.source.width() + plan_.tap_column[tap];
    const int deep = depth_ + Left::own_chunk() * kGroup;
    const uint32_t inside = deep < plan_.depth ? inside_[pass / kMasksPerWord] >> tap : 0;
    // Shifted before it is widened, or the compiler may keep 64 bits for each row across the steps.
    return {source_ + deep + int64_t{pixels_[pass] + shift} * plan_.depth,
            (inside >> mask_shift(pass) & 1) != 0};
  }

  SIMCLR_DEVICE Source right(int pass) const {
    constexpr bool kForward = kWeightRows == Rows::kExtent;
    const int filters = kForward ? plan_.channels : plan_.depth;
    const int inputs = kForward ? plan_.depth : plan_.channels;
    const int filter = (kForward ? first_channel_ : depth_) + Right::own_row(pass);
    const int input = (kForward ? depth_ : first_channel_) + Right::own_chunk() * kGroup;
    return {weights_ + ((filter * plan_.taps + lowest(taps_)) * inputs + input),
            filter < filters && input < inputs};
  }

  SIMCLR_DEVICE void advance() {
    const bool tap_is_done = depth_ + kStepDepth >= plan_.depth;
    depth_ = tap_is_done ? 0 : depth_ + kStepDepth;
    taps_ = tap_is_done ? taps_ & (taps_ - 1) : taps_;
  }

 private:
  // The tall tile has no register to spare.
  static constexpr int kMasksPerWord = 32 / kMostTaps;
  static SIMCLR_DEVICE int mask_shift(int pass) { return pass % kMasksPerWord * kMostTaps; }

  static SIMCLR_DEVICE int lowest(uint32_t taps) { return __ffs(static_cast<int>(taps)) - 1; }

  const GatherPlan& plan_;
  const Element* source_;
  const Element* weights_;
  int first_channel_;
  int pixels_[Left::kPasses];  // in the source, before a tap's shift
  uint32_t inside_[divide_up(Left::kPasses, kMasksPerWord)] = {};  // taps that are not padding
  uint32_t taps_;                                                  // still to come
  int depth_ = 0;
};

// The epilogue has registers for 16 rows at a time. With this it waits for memory once, not once
// for each 16. A warp's part of a row is one line of the cache.
template <class Product, class Epilogue>
SIMCLR_DEVICE void prefetch_epilogue(const GatherTile<Product>& tile,
                                     const typename Epilogue::Arguments& arguments) {
  const int channel = tile.first_channel + Product::first_warp_column();
#pragma unroll 1
  for (int row = lane_index(); row < Product::kWarpRows; row += kWarpSize) {
    const int pixel = tile.out_pixel(Product::first_warp_row() + row);
    if (pixel < 0 || channel >= tile.plan.channels) continue;
    Epilogue::prefetch(arguments, pixel, int64_t{pixel} * tile.plan.channels + channel);
  }
}

template <class Product, class Epilogue>
SIMCLR_DEVICE void store_gathered(const Product& product, const GatherTile<Product>& tile,
                                  const typename Epilogue::Arguments& arguments) {
  const int channels = tile.plan.channels;
  const int column = Product::first_warp_column() / kGroup + Slab::own_group();
  const int channel = tile.first_channel + column * kGroup;
  Epilogue epilogue(arguments, channel < channels ? channel : 0);
  const Slab slab(0);
#pragma unroll
  for (int down = 0; down < Product::kDown; ++down) {
    const int located = tile.out_pixel(Product::first_warp_row() + down * kFragmentSide +
                                       lane_index() % kFragmentSide);
    int pixels[Slab::kPasses] = {};
    typename Epilogue::Fetched fetched[Slab::kPasses] = {};
    const auto offset = [&](int pass) { return int64_t{pixels[pass]} * channels + channel; };
    slab.write(product.sums[down]);
#pragma unroll
    for (int pass = 0; pass < Slab::kPasses; ++pass) {
      const int pixel = __shfl_sync(kAllLanes, located, Slab::own_row(pass));
      pixels[pass] = channel < channels ? pixel : -1;
      if (pixels[pass] >= 0) fetched[pass] = epilogue.fetch(pixel, offset(pass));
    }
#pragma unroll
    for (int pass = 0; pass < Slab::kPasses; ++pass) {
      if (pixels[pass] >= 0) epilogue.store(offset(pass), slab.read(pass), fetched[pass]);
    }
  }
  const SumTable table{column, Product::kColumns / kGroup,
                       Product::warp_down() * 4 + Slab::own_row(0), Product::kWarpsDown * 4,
                       tile.first_channel / kGroup};
  store_channel_part(epilogue.sums, table, Slab::kBlockBytes, arguments.parts, tile.part);
}

template <class Product, Rows kWeightRows, class Epilogue, class Element>
__global__ void __launch_bounds__(kTileThreads, Product::kResident)
    conv_gather_kernel(const __grid_constant__ GatherPlan plan, const Element* source,
                       const Element* weights,
                       const __grid_constant__ typename Epilogue::Arguments arguments) {
  if constexpr (Product::Instructions::kCompiled) {
    const GatherTile<Product> tile(plan);
    // The light tile's main loop is short, so the epilogue's operands can travel meanwhile. The
    // others would push them out of L2 again.
    constexpr bool kIsLight = Product::kWarpRows == kWarpSize;
    if constexpr (kIsLight) prefetch_epilogue<Product, Epilogue>(tile, arguments);
    GatherLoader<Product, kWeightRows> loader(tile, source, weights);
    Product product;
    product.run(loader, loader.steps());
    if constexpr (!kIsLight) prefetch_epilogue<Product, Epilogue>(tile, arguments);
    store_gathered<Product, Epilogue>(product, tile, arguments);
  } else {
    ptx::trap();
  }
}

template <class Instructions, Rows kWeightRows, class Epilogue>
void launch_gather(const Queue& queue, const GatherPlan& plan, const Tensor& source,
                   const Tensor& weights, const typename Epilogue::Arguments& arguments) {
  using Element = typename Instructions::Element;
  const auto launch_tile = [&](auto kind) {
    using Product = TileProduct<Instructions, decltype(kind)::value, Rows::kExtent, kWeightRows>;
    const int shared_bytes =
        std::max(+Product::kSharedBytes,
                 Slab::kBlockBytes + sum_table_bytes(Epilogue::kKinds, kTileThreads));
    launch<conv_gather_kernel<Product, kWeightRows, Epilogue, Element>>(
        queue, {dim3(plan.parts() * plan.column_tiles), kTileThreads, shared_bytes}, plan,
        source.as<const Element>(), weights.as<const Element>(), arguments);
  };
  if (plan.tile == TileKind::kWide) return launch_tile(TileConstant<TileKind::kWide>{});
  if (plan.tile == TileKind::kLight) return launch_tile(TileConstant<TileKind::kLight>{});
  if constexpr (Instructions::kAsynchronous) {
    if (plan.tile == TileKind::kTall) return launch_tile(TileConstant<TileKind::kTall>{});
  }
  throw std::logic_error("no convolution kernel has the planned tile");
}

}  // namespace simclr::cuda
