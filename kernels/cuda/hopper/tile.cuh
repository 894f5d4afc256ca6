// A tile of hopper/gather.cuh, and a thread's part of it.
//
// Since hopper/pack.cu permutes the weights, a thread has a group of eight neighbouring channels in
// each quarter of the tile's columns, for four pixels. The four lanes of a pixel cover 32 channels.
//
// An epilogue takes a quarter at a time, straight from the registers. It has its scheduler almost
// to itself, so nothing hides a branch or a load: it uses predicates, and fetches early.
//
//   Arguments, Epilogue(arguments, plan)       for all tiles of a consumer
//   kAffines
//   Fetched fetch(rows, quarter)
//   kAhead                                     the quarters that are fetched before the main loop
//   void store(rows, quarter, values, fetched)
//   ChannelTotals totals                       if it takes sums
#pragma once

#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/hopper/pipeline.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {

inline constexpr int kQuarters = 4;
inline constexpr int kQuarterChannels = kWgmmaTile / kQuarters;

// Where a kernel can apply the TermAffines of a fused product. The end is enough for terms that
// have the same scales.
enum class Affines : uint8_t { kNone, kAtTheEnd, kAfterEachTerm };

SIMCLR_DEVICE int own_channel(int column_tile, int quarter) {
  return column_tile * kWgmmaTile + quarter * kQuarterChannels + lane_index() % 4 * kGroup;
}

struct WgmmaGatherTile {
  const WgmmaGatherPlan& plan;
  const PixelClass& pixels;
  int column_tile;
  Pixel box;
  uint32_t taps;  // that are not all padding

  SIMCLR_DEVICE WgmmaGatherTile(const WgmmaGatherPlan& given, int item, int pixel_class)
      : plan(given), pixels(given.gather.classes[pixel_class]) {
    const int number = plan.column_tiles.quotient(item);
    column_tile = item - number * plan.column_tiles.value();
    box = plan.boxes.box(number);
    taps = pixels.taps & ~plan.boxes.dead_taps(box);
  }

  SIMCLR_DEVICE bool has_quarter(int quarter) const {
    return column_tile * kWgmmaTile + quarter * kQuarterChannels < plan.gather.channels;
  }

  // -1 beyond the edges.
  SIMCLR_DEVICE int out_pixel(int row) const {
    const GatherPlan& gather = plan.gather;
    const Pixel at = plan.boxes.pixel(box, row);
    const int inside = (at.image - gather.images) & (at.row - pixels.grid.height()) &
                       (at.column - pixels.grid.width());
    const int pixel = gather.out.index(at.image, pixels.first_row + at.row * gather.out_stride,
                                       pixels.first_column + at.column * gather.out_stride);
    return inside < 0 ? pixel : -1;
  }
};

// A value for each of a thread's pixels.
template <class T>
struct PerRow {
  T rows[kOwnRows];

  SIMCLR_DEVICE T& operator[](int row) { return rows[row]; }
  SIMCLR_DEVICE const T& operator[](int row) const { return rows[row]; }
};
using Quarter = PerRow<Group>;

// A thread's accesses to tensors with the output's channels. It numbers their groups in an int, and
// -1 is none. What is null or beyond an edge reads as zeros, and is not written.
class OwnRows {
 public:
  SIMCLR_DEVICE explicit OwnRows(const WgmmaGatherTile& tile)
      : group_(own_channel(tile.column_tile, 0) / kGroup),
        groups_(tile.plan.gather.channels / kGroup) {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) pixels_[row] = tile.out_pixel(own_tile_row(row));
  }

  // -1 beyond the edges.
  SIMCLR_DEVICE int pixel(int row) const { return pixels_[row]; }

  SIMCLR_DEVICE Group constants(const float* per_channel, int quarter) const {
    return fetch_at(per_channel, 0, quarter).unpacked();
  }
  // The same with ones for a null.
  SIMCLR_DEVICE Group factors(const float* per_channel, int quarter) const {
    Group values = constants(per_channel, quarter);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) values[i] = per_channel != nullptr ? values[i] : 1.0F;
    return values;
  }

  template <class Element>
  SIMCLR_DEVICE Packed<Element> fetch_at(const Element* tensor, int pixel, int quarter) const {
    constexpr int kChunks = sizeof(Packed<Element>) / kChunkBytes;
    const auto* chunks = reinterpret_cast<const uint4*>(tensor + quarter * kQuarterChannels);
    const auto load = [&](int chunk) {
      return ptx::load_below<kChunks>(chunks + chunk, index(pixel), end(tensor, quarter));
    };
    if constexpr (kChunks == 1) {
      return {load(0)};
    } else {
      return {as_floats(load(0)), as_floats(load(1))};
    }
  }

  template <class Element>
  SIMCLR_DEVICE PerRow<Packed<Element>> fetch(const Element* tensor, int quarter) const {
    PerRow<Packed<Element>> fetched;
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) fetched[row] = fetch_at(tensor, pixel(row), quarter);
    return fetched;
  }

  template <class Element>
  SIMCLR_DEVICE void store(Element* tensor, int row, int quarter, const Group& values) const {
    constexpr int kChunks = sizeof(Packed<Element>) / kChunkBytes;
    auto* chunks = reinterpret_cast<uint4*>(tensor + quarter * kQuarterChannels);
    const auto store = [&](int chunk, uint4 words) {
      ptx::store_below<kChunks>(chunks + chunk, index(pixel(row)), end(tensor, quarter), words);
    };
    if constexpr (kChunks == 1) {
      store(0, packed<Element>(values));
    } else {
      store(0, as_words(values.half(0)));
      store(1, as_words(values.half(1)));
    }
  }

  template <class Element>
  SIMCLR_DEVICE void store(Element* tensor, int quarter, const Quarter& values) const {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) store(tensor, row, quarter, values[row]);
  }

  // A mask has a byte for each group.
  SIMCLR_DEVICE uint32_t fetch_mask(const uint8_t* mask, int row, int quarter) const {
    return ptx::load_byte_below(mask + quarter * kQuarterGroups, index(pixel(row)),
                                end(mask, quarter));
  }
  SIMCLR_DEVICE void store_mask(uint8_t* mask, int row, int quarter, uint32_t bits) const {
    ptx::store_byte_below(mask + quarter * kQuarterGroups, index(pixel(row)), end(mask, quarter),
                          bits);
  }

 private:
  static constexpr int kQuarterGroups = kQuarterChannels / kGroup;

  static SIMCLR_DEVICE float4 as_floats(uint4 words) {
    return {__uint_as_float(words.x), __uint_as_float(words.y), __uint_as_float(words.z),
            __uint_as_float(words.w)};
  }
  static SIMCLR_DEVICE uint4 as_words(float4 values) {
    return {__float_as_uint(values.x), __float_as_uint(values.y), __float_as_uint(values.z),
            __float_as_uint(values.w)};
  }

  // In the first quarter.
  SIMCLR_DEVICE uint32_t index(int pixel) const {
    return pixel < 0 ? -1 : pixel * groups_ + group_;
  }
  SIMCLR_DEVICE uint32_t end(const void* tensor, int quarter) const {
    return tensor != nullptr && group_ + quarter * kQuarterGroups < groups_ ? kMostWgmmaGroups : 0;
  }

  PerRow<int> pixels_;
  int group_;  // in the first quarter
  int groups_;
};

template <class Sums>
SIMCLR_DEVICE Quarter quarter_of(Sums& sums, int quarter) {
  Quarter values;
#pragma unroll
  for (int i = 0; i < kOwnRows * kGroup; ++i)
    values[i / kGroup][i % kGroup] = sums.at(i / kGroup, 4 * quarter + i % kGroup / 2, i % 2);
  return values;
}

// `affine` has the scales of all channels, and then their shifts.
template <class Sums>
SIMCLR_DEVICE void rescale(Sums& sums, const WgmmaGatherTile& tile, const float* affine) {
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    const float* own = affine + own_channel(tile.column_tile, quarter);
    const Group scale = load_group(own);
    const Group shift = load_group(own + tile.plan.padded_channels());
#pragma unroll
    for (int i = 0; i < kOwnRows * kGroup; ++i) {
      float& sum = sums.at(i / kGroup, 4 * quarter + i % kGroup / 2, i % 2);
      sum = sum * scale[i % kGroup] + shift[i % kGroup];
    }
  }
}

// A warp's sums over the pixels of all its tiles, which have the same channels. In each quarter, a
// lane keeps channel lane / 4 of its group.
template <int kKinds>
struct ChannelTotals {
  static SIMCLR_DEVICE int column_tile(const WgmmaGatherPlan& plan) {
    return static_cast<int>(blockIdx.x) % plan.column_tiles.value();
  }

  // Of the warp's 32 pixels. Each exchange halves the channels that a lane keeps.
  static SIMCLR_DEVICE float sum_over_lanes(Group sums) {
#pragma unroll
    for (int kept = kGroup / 2; kept > 0; kept /= 2) {
      const bool keeps_upper = (lane_index() & 4 * kept) != 0;
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        const float sent = keeps_upper ? sums[i] : sums[kept + i];
        const float own = keeps_upper ? sums[kept + i] : sums[i];
        sums[i] = own + __shfl_xor_sync(kAllLanes, sent, 4 * kept);
      }
    }
    return sums[0];
  }

  static SIMCLR_DEVICE Group unpacked(const Group& group) { return group; }
  template <class Element>
  static SIMCLR_DEVICE Group unpacked(const Packed<Element>& group) {
    return group.unpacked();
  }

  template <class Factors>
  static SIMCLR_DEVICE float sum_of_products(const Quarter& values, const PerRow<Factors>& others) {
    Group sums = {};
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      const Group factors = unpacked(others[row]);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sums[i] += values[row][i] * factors[i];
    }
    return sum_over_lanes(sums);
  }

  static SIMCLR_DEVICE float sum_of(const Quarter& values) {
    Group sums;
#pragma unroll
    for (int i = 0; i < kGroup; ++i)
      sums[i] = (values[0][i] + values[1][i]) + (values[2][i] + values[3][i]);
    return sum_over_lanes(sums);
  }

  // Kinds beyond its own are zero.
  SIMCLR_DEVICE void store(const ChannelParts& parts, const WgmmaGatherPlan& plan) const {
    const int part =
        plan.column_tiles.quotient(static_cast<int>(blockIdx.x)) * kConsumerWarps + warp_index();
#pragma unroll
    for (int i = 0; i < kInputGradientSums * kQuarters; ++i) {
      const int kind = i / kQuarters;
      const int group = own_channel(column_tile(plan), i % kQuarters) / kGroup;
      if (kind < parts.kinds && group < parts.groups)
        parts.at(kind, group, part)[lane_index() / 4] =
            kind < kKinds ? values[kind % kKinds][i % kQuarters] : 0;
    }
  }

  float values[kKinds][kQuarters] = {};
};

}  // namespace simclr::cuda
