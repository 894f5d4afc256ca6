// Views from raw images, with no image in between in global memory.
//
// If a view fits in shared memory, one block makes it, and resizes and jitters each pixel once: the
// pixels wait there for the mean grey that contrast needs, and again for the blur. A larger view is
// cut into the fewest square tiles that fit with the blur's margin. Its mean grey comes from a
// first kernel, one block a view, which makes the pixels up to that step and keeps only their mean.
//
// That is for RGB. Other views have a block for each four channels, with a mean for each channel.
// The blocks of one tile are neighbours, since they read and write the same lines of the cache.
#include <algorithm>

#include "kernels/cuda/augment_blur.cuh"
#include "kernels/cuda/augment_pixels.cuh"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/reduce.cuh"
#include "kernels/math/solarize.h"

namespace simclr::cuda {
namespace {

constexpr int kMeanThreads = 256;
constexpr int kFewestThreads = 128;

// Shared memory starts with the block's sums.
template <class Colours>
struct Offsets {
  static constexpr uint32_t kMeans = kBlockSumBytes<float, Colours::kMeans>;
  static constexpr uint32_t kWeights = kMeans + sizeof(float4);
  static constexpr uint32_t kPixels = kWeights + kBlurWeightBytes;

  static SIMCLR_HOST_DEVICE HeldPixels<typename Colours::Value> held(int height, int width) {
    return {kPixels, height, width};
  }
};

struct Tiling {
  PixelGrid tiles;
  int side;
  int largest_radius;
};

struct AugmentPlan {
  Tiling tiling;
  int threads;
  int shared_bytes;
};

template <class Maker>
AugmentPlan plan_augment(const Target& target, int size, int blur_size) {
  using Colours = typename Maker::Colours;
  constexpr int kMostThreads = Maker::kMostThreads;
  const int radius = std::min(blur_size / 2, +kLargestBlurRadius);
  const auto shared_bytes = [&](int tiles) {
    // Only a tile between two others has a margin on both sides.
    const int side = divide_up(size, tiles) + std::min(tiles - 1, 2) * radius;
    return static_cast<int>(Offsets<Colours>::held(side, side).end());
  };
  const int room = target.limits.shared_bytes - target.limits.reserved_shared_bytes;
  int tiles = 1;
  while (tiles < size && shared_bytes(tiles) > room) ++tiles;

  const int bytes = shared_bytes(tiles);
  const int blocks =
      resident_blocks(target, {kFewestThreads, bytes, kMostThreads / kFewestThreads});
  int threads = kMostThreads;
  while (threads / 2 * blocks >= kMostThreads) threads /= 2;
  return {{PixelGrid(tiles, tiles), divide_up(size, tiles), radius}, threads, bytes};
}

// Which word of the pixels a block makes, and of which view or tile.
struct Place {
  int number;
  int word;
  int words;
};

template <class Colours>
SIMCLR_DEVICE Place own_place(int channels) {
  const int words = Colours::words(channels);
  return {static_cast<int>(blockIdx.x / words), static_cast<int>(blockIdx.x % words), words};
}

// The block makes every pixel up to the contrast step and passes it to `keep`. Its first warp gets
// the result.
template <class Maker, class Keep>
SIMCLR_DEVICE void measure_means(const Maker& maker, int size,
                                 float (&means)[Maker::Colours::kMeans], const Keep& keep) {
  for_each_position(size, size, [&](int row, int column) {
    const auto pixel = maker.before_contrast(row, column);
    keep(row, column, pixel);
    Maker::Colours::add_to(means, pixel);
  });
  sum_over_block(means);
#pragma unroll
  for (float& mean : means) mean /= static_cast<float>(size * size);
}

template <class Maker>
__global__ void __launch_bounds__(kMeanThreads, Maker::kMostThreads / kMeanThreads)
    view_means_kernel(const SourceImages<typename Maker::Sample> images,
                      const AugmentParams* params, float* all_means) {
  using Colours = typename Maker::Colours;
  const Place place = own_place<Colours>(images.channels);
  const Maker maker(images, params[place.number], place.word);
  if (!maker.colours.needs_means()) return;
  float means[Colours::kMeans] = {};
  measure_means(maker, images.view_size, means, [](int, int, typename Maker::Value) {});
  if (thread_index() != 0) return;
#pragma unroll
  for (int i = 0; i < Colours::kMeans; ++i) all_means[blockIdx.x * Colours::kMeans + i] = means[i];
}

// The views' type is a run-time value, since it only matters to the last instruction.
struct Output {
  void* views;
  DType type;
  float mean[kMaxChannels];  // this and the next are 0 for the padding
  float invstd[kMaxChannels];

  SIMCLR_DEVICE void store(int64_t index, const Place& place, float4 pixel) const {
    const auto at = [&](int i, float value) {
      const int channel = place.word * kViewChannels + i;
      return (value - mean[channel]) * invstd[channel];
    };
    const float4 values = {at(0, pixel.x), at(1, pixel.y), at(2, pixel.z), at(3, pixel.w)};
    const int64_t offset = (index * place.words + place.word) * kViewChannels;
    if (type == DType::kF32) return store_four(static_cast<float*>(views) + offset, values);
    if (type == DType::kF16) return store_four(static_cast<Half*>(views) + offset, values);
    store_four(static_cast<Bf16*>(views) + offset, values);
  }
};

// One axis of a tile.
struct TileAxis {
  Extent held;    // in the view: the tile, and as much of its margin as the view has
  Extent wanted;  // in what is held
};

SIMCLR_DEVICE TileAxis tile_axis(int tile, int side, int radius, int size) {
  const int first = tile * side;
  const int last = min(first + side, size);
  const int before = min(first, radius);
  return {{first - before, before + min(last + radius, size) - first}, {before, last - first}};
}

// The part of a view that one block makes.
struct Tile {
  int view;
  int size;  // of the view
  TileAxis rows;
  TileAxis columns;
  Place place;
};

// Blurs, solarises and stores the tile. `make` gives each pixel of what is held, as it is before
// the blur.
template <class Colours, class Make>
SIMCLR_DEVICE void finish_tile(const Tile& tile, Gaussian gaussian, bool solarize,
                               const Output& output, const Make& make) {
  using Value = typename Colours::Value;
  const auto held = Offsets<Colours>::held(tile.rows.held.count, tile.columns.held.count);
  const int64_t corner =
      (int64_t{tile.view} * tile.size + tile.rows.held.first) * tile.size + tile.columns.held.first;
  const auto emit = [&](int row, int column, Value pixel) {
    float4 word = as_word(pixel);
    if (solarize)
      word = {solarized(word.x), solarized(word.y), solarized(word.z), solarized(word.w)};
    output.store(corner + (row * tile.size + column), tile.place, word);
  };
  for_each_position(held.height, held.width, [&](int row, int column) {
    const Value pixel = make(row, column);
    if (gaussian.radius > 0) return held.store(row, column, pixel);
    emit(row, column, pixel);
  });
  if (gaussian.radius == 0) return;
  SharedBlur<Value>(held, Offsets<Colours>::kWeights, gaussian)
      .run(tile.rows.wanted, tile.columns.wanted, emit);
}

template <class Maker>
__global__ void __launch_bounds__(Maker::kMostThreads, 1)
    augment_view_kernel(const SourceImages<typename Maker::Sample> images,
                        const AugmentParams* params, int largest_radius,
                        const __grid_constant__ Output output) {
  using Colours = typename Maker::Colours;
  const int size = images.view_size;
  const TileAxis all{{0, size}, {0, size}};
  const Place place = own_place<Colours>(images.channels);
  const Tile tile{place.number, size, all, all, place};
  const Maker maker(images, params[tile.view], place.word);
  const auto held = Offsets<Colours>::held(size, size);
  float means[Colours::kMeans] = {};
  measure_means(maker, size, means, [&](int row, int column, typename Maker::Value pixel) {
    held.store(row, column, pixel);
  });
  const auto shared_mean = [](int i) { return Offsets<Colours>::kMeans + i * sizeof(float); };
#pragma unroll
  for (int i = 0; i < Colours::kMeans; ++i) {
    if (thread_index() == 0) ptx::store_shared(shared_mean(i), means[i]);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Colours::kMeans; ++i) means[i] = ptx::load_shared<float>(shared_mean(i));
  finish_tile<Colours>(tile, cut_gaussian(params[tile.view].blur_sigma, largest_radius),
                       params[tile.view].solarize, output, [&](int row, int column) {
                         return maker.colours.from_contrast(held.load(row, column), means);
                       });
}

template <class Maker>
__global__ void __launch_bounds__(Maker::kMostThreads, 1)
    augment_tile_kernel(const SourceImages<typename Maker::Sample> images,
                        const AugmentParams* params, const Tiling tiling, const float* all_means,
                        const __grid_constant__ Output output) {
  using Colours = typename Maker::Colours;
  const Place place = own_place<Colours>(images.channels);
  const Pixel at = tiling.tiles.pixel(place.number);
  const int size = images.view_size;
  const Gaussian gaussian = cut_gaussian(params[at.image].blur_sigma, tiling.largest_radius);
  const Tile tile{at.image, size, tile_axis(at.row, tiling.side, gaussian.radius, size),
                  tile_axis(at.column, tiling.side, gaussian.radius, size), place};
  const Maker maker(images, params[tile.view], place.word);
  const float* own_means = all_means + (tile.view * place.words + place.word) * Colours::kMeans;
  float means[Colours::kMeans] = {};
#pragma unroll
  for (int i = 0; i < Colours::kMeans; ++i)
    means[i] = maker.colours.needs_means() ? own_means[i] : 0;
  finish_tile<Colours>(
      tile, gaussian, params[tile.view].solarize, output, [&](int row, int column) {
        return maker.colours.from_contrast(
            maker.before_contrast(tile.rows.held.first + row, tile.columns.held.first + column),
            means);
      });
}

size_t means_bytes(const Augment& op) {
  return sizeof(float) * op.views.shape.n * (op.kind.rgb ? 1 : op.views.shape.c);
}

template <class Maker>
void launch_augment(Queue& queue, const Augment& op) {
  using Colours = typename Maker::Colours;
  const Shape source = op.images.shape;
  const int size = op.views.shape.h;
  const int view_blocks = op.views.shape.n * Colours::words(source.c);
  const SourceImages<typename Maker::Sample> images{op.images.as<const typename Maker::Sample>(),
                                                    source.h, source.w, source.c, size};
  const auto [tiling, threads, shared_bytes] =
      plan_augment<Maker>(queue.target(), size, op.blur_size);
  Output output{op.views.data, op.views.type, {}, {}};
  for (int c = 0; c < source.c; ++c) {
    output.mean[c] = op.mean[c];
    output.invstd[c] = 1 / op.stddev[c];
  }
  const Launch blocks{dim3(view_blocks * tiling.tiles.area()), threads, shared_bytes};
  const AugmentParams* params = op.params.data();
  if (tiling.tiles.area() == 1) {
    return launch<augment_view_kernel<Maker>>(queue, blocks, images, params, tiling.largest_radius,
                                              output);
  }
  auto* means = queue.scratch<float>(means_bytes(op));
  launch<view_means_kernel<Maker>>(
      queue, {dim3(view_blocks), kMeanThreads, kBlockSumBytes<float, Colours::kMeans>}, images,
      params, means);
  launch<augment_tile_kernel<Maker>>(queue, blocks, images, params, tiling, means, output);
}

template <class Sample>
void launch_for_samples(Queue& queue, const Augment& op) {
  if (!op.kind.rgb) return launch_augment<ViewMaker<Sample, SeparateColours, true>>(queue, op);
  if (op.kind.rotates) return launch_augment<ViewMaker<Sample, RgbColours, true>>(queue, op);
  launch_augment<ViewMaker<Sample, RgbColours, false>>(queue, op);
}

}  // namespace

void prepare(Queue& queue, const Augment& op) { queue.reserve_scratch(means_bytes(op)); }

void enqueue(Queue& queue, const Augment& op) {
  if (op.images.type == DType::kU8) return launch_for_samples<uint8_t>(queue, op);
  launch_for_samples<uint16_t>(queue, op);
}

}  // namespace simclr::cuda
