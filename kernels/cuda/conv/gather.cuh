// The kernel behind the forward convolution and the input gradient (see GatherPlan):
//
//   out[pixel][channel] = sum over taps and k of source[pixel + tap][k] * weight
//
// The rows of the product are pixels and its columns are output channels; a step is 32 source
// channels of one tap. Weights are [filter][tap][input channel], so they are K-major in the forward
// pass and N-major in the input gradient: nothing is ever transposed in memory. Blocks run through
// the column tiles, then the classes, then the row tiles, so that those which read the same source
// are in flight together.
#pragma once

#include <algorithm>

#include "kernels/cuda/mma/mainloop.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {

// Which pixels and channels a block computes.
template <class Mainloop>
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
        first_channel(static_cast<int>(blockIdx.x % plan.column_tiles) * Mainloop::kColumns),
        pixels(plan.classes[part % plan.class_count]) {
    const int tile = part / plan.class_count;
    const int area = pixels.grid.area();
    first_row = plan.by_position ? tile / area * area * Mainloop::kRows + tile % area
                                 : tile * Mainloop::kRows;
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

template <class Mainloop, Major kWeightMajor>
class GatherLoader {
  using Element = typename Mainloop::Instructions::Element;
  using TileA = typename Mainloop::TileA;
  using TileB = typename Mainloop::TileB;

 public:
  SIMCLR_DEVICE GatherLoader(const GatherTile<Mainloop>& tile, const Element* source,
                             const Element* weights)
      : plan_(tile.plan), source_(source), weights_(weights), first_channel_(tile.first_channel) {
    // One more than this thread's rows: the tile's first, which decides the taps of the block.
    Pixel at[TileA::kPasses + 1];
    uint32_t inside[TileA::kPasses + 1] = {};
#pragma unroll
    for (int pass = 0; pass <= TileA::kPasses; ++pass) {
      at[pass] = tile.pixel(pass < TileA::kPasses ? TileA::own_row(pass) : 0);
      at[pass].row *= plan_.source_stride;
      at[pass].column *= plan_.source_stride;
    }
#pragma unroll 1
    for (uint32_t taps = tile.pixels.taps; taps != 0; taps &= taps - 1) {
      const int tap = lowest(taps);
#pragma unroll
      for (int pass = 0; pass <= TileA::kPasses; ++pass) {
        const bool is_inside = plan_.source.contains(at[pass].row + plan_.tap_row[tap],
                                                     at[pass].column + plan_.tap_column[tap]);
        inside[pass] |= is_inside ? 1U << tap : 0;
      }
    }
#pragma unroll
    for (int pass = 0; pass < TileA::kPasses; ++pass) {
      const bool exists = at[pass].image < plan_.images;
      pixels_[pass] =
          exists ? plan_.source.index(at[pass].image, at[pass].row, at[pass].column) : 0;
      inside_[pass / kMasksPerWord] |= exists ? inside[pass] << mask_shift(pass) : 0;
    }
    taps_ = plan_.by_position ? inside[TileA::kPasses] : tile.pixels.taps;
    if (at[TileA::kPasses].image >= plan_.images) taps_ = 0;
  }

  // Before the first advance().
  SIMCLR_DEVICE int steps() const {
    return __popc(taps_) * divide_up(plan_.source_channels, kTileK);
  }

  SIMCLR_DEVICE Source a(int pass) const {
    const int tap = lowest(taps_);
    const int shift = plan_.tap_row[tap] * plan_.source.width() + plan_.tap_column[tap];
    const int k = k_ + TileA::own_chunk() * kGroup;
    const uint32_t inside = k < plan_.source_channels ? inside_[pass / kMasksPerWord] >> tap : 0;
    // Shifted before it is widened, or the compiler may keep 64 bits for each row across the steps.
    return {source_ + k + int64_t{pixels_[pass] + shift} * plan_.source_channels,
            (inside >> mask_shift(pass) & 1) != 0};
  }

  SIMCLR_DEVICE Source b(int pass) const {
    constexpr bool kForward = kWeightMajor == Major::kK;
    const int filters = kForward ? plan_.channels : plan_.source_channels;
    const int inputs = kForward ? plan_.source_channels : plan_.channels;
    const int filter = (kForward ? first_channel_ : k_) + TileB::own_row(pass);
    const int input = (kForward ? k_ : first_channel_) + TileB::own_chunk() * kGroup;
    return {weights_ + ((filter * plan_.taps + lowest(taps_)) * inputs + input),
            filter < filters && input < inputs};
  }

  SIMCLR_DEVICE void advance() {
    const bool tap_is_done = k_ + kTileK >= plan_.source_channels;
    k_ = tap_is_done ? 0 : k_ + kTileK;
    taps_ = tap_is_done ? taps_ & (taps_ - 1) : taps_;
  }

 private:
  // The 256x64 tile has no register to spare.
  static constexpr int kMasksPerWord = 32 / kMostTaps;
  static SIMCLR_DEVICE int mask_shift(int pass) { return pass % kMasksPerWord * kMostTaps; }

  static SIMCLR_DEVICE int lowest(uint32_t taps) { return __ffs(static_cast<int>(taps)) - 1; }

  const GatherPlan& plan_;
  const Element* source_;
  const Element* weights_;
  int first_channel_;
  int pixels_[TileA::kPasses];  // in the source, before a tap's shift
  uint32_t inside_[divide_up(TileA::kPasses, kMasksPerWord)] = {};  // taps that are not padding
  uint32_t taps_;                                                   // still to come
  int k_ = 0;
};

// The epilogue has registers for 16 rows at a time. With this it waits for memory once, not once
// for each 16. A warp's part of a row is one line of the cache.
template <class Mainloop, class Epilogue>
SIMCLR_DEVICE void prefetch_epilogue(const GatherTile<Mainloop>& tile,
                                     const typename Epilogue::Arguments& arguments) {
  const int channel = tile.first_channel + Mainloop::first_warp_column();
#pragma unroll 1
  for (int row = lane_index(); row < Mainloop::kWarpRows; row += kWarpSize) {
    const int pixel = tile.out_pixel(Mainloop::first_warp_row() + row);
    if (pixel < 0 || channel >= tile.plan.channels) continue;
    Epilogue::prefetch(arguments, pixel, int64_t{pixel} * tile.plan.channels + channel);
  }
}

template <class Mainloop, class Epilogue>
SIMCLR_DEVICE void store_gathered(const Mainloop& mainloop, const GatherTile<Mainloop>& tile,
                                  const typename Epilogue::Arguments& arguments) {
  const int channels = tile.plan.channels;
  const int column = Mainloop::first_warp_column() / kGroup + EpilogueTile::own_group();
  const int channel = tile.first_channel + column * kGroup;
  Epilogue epilogue(arguments, channel < channels ? channel : 0);
  const EpilogueTile staging(0);
#pragma unroll
  for (int down = 0; down < Mainloop::kDown; ++down) {
    const int located = tile.out_pixel(Mainloop::first_warp_row() + down * kFragmentSide +
                                       lane_index() % kFragmentSide);
    int pixels[EpilogueTile::kPasses] = {};
    typename Epilogue::Fetched fetched[EpilogueTile::kPasses] = {};
    const auto offset = [&](int pass) { return int64_t{pixels[pass]} * channels + channel; };
    staging.write(mainloop.sums[down]);
#pragma unroll
    for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
      const int pixel = __shfl_sync(kAllLanes, located, EpilogueTile::own_row(pass));
      pixels[pass] = channel < channels ? pixel : -1;
      if (pixels[pass] >= 0) fetched[pass] = epilogue.fetch(pixel, offset(pass));
    }
#pragma unroll
    for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
      if (pixels[pass] >= 0) epilogue.store(offset(pass), staging.read(pass), fetched[pass]);
    }
  }
  const SumTable table{column, Mainloop::kColumns / kGroup,
                       Mainloop::warp_down() * 4 + EpilogueTile::own_row(0),
                       Mainloop::kWarpsDown * 4, tile.first_channel / kGroup};
  store_channel_part(epilogue.sums, table, EpilogueTile::kBlockBytes, arguments.parts, tile.part);
}

template <class Mainloop, Major kWeightMajor, class Epilogue, class Element>
__global__ void __launch_bounds__(kTileThreads, Mainloop::kResident)
    conv_gather_kernel(const __grid_constant__ GatherPlan plan, const Element* source,
                       const Element* weights,
                       const __grid_constant__ typename Epilogue::Arguments arguments) {
  if constexpr (Mainloop::Instructions::kCompiled) {
    const GatherTile<Mainloop> tile(plan);
    // The 128x64 tile's main loop is short, so the epilogue's operands can travel meanwhile. The
    // others would push them out of L2 again.
    constexpr bool kIs128x64 = Mainloop::kWarpRows == kWarpSize;
    if constexpr (kIs128x64) prefetch_epilogue<Mainloop, Epilogue>(tile, arguments);
    GatherLoader<Mainloop, kWeightMajor> loader(tile, source, weights);
    Mainloop mainloop;
    mainloop.run(loader, loader.steps());
    if constexpr (!kIs128x64) prefetch_epilogue<Mainloop, Epilogue>(tile, arguments);
    store_gathered<Mainloop, Epilogue>(mainloop, tile, arguments);
  } else {
    ptx::trap();
  }
}

template <class Mainloop, class Epilogue>
Launch gather_launch(const GatherPlan& plan) {
  return {dim3(plan.parts() * plan.column_tiles), kTileThreads,
          std::max(+Mainloop::kSharedBytes,
                   EpilogueTile::kBlockBytes + sum_table_bytes(Epilogue::kKinds, kTileThreads))};
}

template <class Instructions, Major kWeightMajor, class Epilogue>
void launch_gather(const Queue& queue, const GatherPlan& plan, const Tensor& source,
                   const Tensor& weights, const typename Epilogue::Arguments& arguments) {
  using Element = typename Instructions::Element;
  const auto launch_tile = [&](auto kind) {
    using Mainloop = GemmMainloop<Instructions, decltype(kind)::value, Major::kK, kWeightMajor>;
    launch<conv_gather_kernel<Mainloop, kWeightMajor, Epilogue, Element>>(
        queue, gather_launch<Mainloop, Epilogue>(plan), plan, source.as<const Element>(),
        weights.as<const Element>(), arguments);
  };
  if (plan.tile == TileKind::k128x128) return launch_tile(TileConstant<TileKind::k128x128>{});
  if (plan.tile == TileKind::k128x64) return launch_tile(TileConstant<TileKind::k128x64>{});
  if constexpr (Instructions::kHasCpAsync) {
    if (plan.tile == TileKind::k256x64) return launch_tile(TileConstant<TileKind::k256x64>{});
  }
  throw std::logic_error("no convolution kernel has the planned tile");
}

}  // namespace simclr::cuda
