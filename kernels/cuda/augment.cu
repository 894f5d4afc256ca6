// Views from raw images, with no image in between in global memory.
//
// Contrast blends with the mean grey of the view as it is just then, so a first kernel, one block
// a view, makes the pixels up to that step and keeps only their mean. In the second a block makes
// a 32 x 32 tile of one view. If the view is blurred, the tile and its reflected margin go to
// shared memory as three planes, are blurred along rows into three more, and then along columns.
#include <algorithm>

#include "kernels/cuda/reduce.cuh"
#include "kernels/math/colour.h"
#include "kernels/math/resample.h"

namespace simclr::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTile = 32;
constexpr int kPlanes = 3;

// Beyond six sigmas a weight is below 2e-8 of the centre's, and is lost in a float sum.
constexpr float kSigmasThatCount = 6;
constexpr int kLargestRadius = static_cast<int>(kSigmasThatCount * kLargestBlurSigma);

template <class Sample>
struct Images {
  const Sample* samples;
  int height;
  int width;
  int view_size;
};

// The pixels of one view before the blur.
template <class Sample>
class ViewMaker {
 public:
  SIMCLR_DEVICE ViewMaker(const Images<Sample>& images, const AugmentParams& aug)
      : params_(aug),
        crop_(images.samples +
              ((int64_t{aug.image} * images.height + aug.top) * images.width + aug.left) * 3),
        row_samples_(images.width * 3),
        size_(images.view_size) {
#pragma unroll
    for (int i = 0; i < kJitterSteps; ++i) order_ |= static_cast<uint32_t>(aug.order[i]) << 8 * i;
  }

  SIMCLR_DEVICE Rgb before_contrast(int row, int column) const {
    Rgb pixel = resized(row, column);
    for (uint32_t order = order_; step_of(order) != JitterStep::kContrast; order >>= 8) {
      pixel = jittered(pixel, step_of(order), 0);
    }
    return pixel;
  }

  SIMCLR_DEVICE Rgb finished(int row, int column, float mean_gray) const {
    Rgb pixel = resized(params_.vertical_flip ? size_ - 1 - row : row,
                        params_.flip ? size_ - 1 - column : column);
#pragma unroll 1
    for (int i = 0; i < (params_.jitter ? kJitterSteps : 0); ++i) {
      pixel = jittered(pixel, step_of(order_ >> 8 * i), mean_gray);
    }
    const float gray = gray_of(pixel);
    return params_.gray ? Rgb{gray, gray, gray} : pixel;
  }

 private:
  static SIMCLR_DEVICE JitterStep step_of(uint32_t order) {
    return static_cast<JitterStep>(order & 0xFF);
  }

  SIMCLR_DEVICE Rgb resized(int row, int column) const {
    constexpr float kFullScale = sizeof(Sample) == 1 ? 255.0F : 65535.0F;
    const ResizeWindow down = resize_window(row, params_.height, size_);
    const ResizeWindow across = resize_window(column, params_.width, size_);
    Rgb sum = {};
    float total = 0;
#pragma unroll 1
    for (int y = down.first; y < down.last; ++y) {
      const Sample* sample = crop_ + (int64_t{y} * row_samples_ + across.first * 3);
#pragma unroll 1
      for (int x = across.first; x < across.last; ++x, sample += 3) {
        const float weight = down.weight(y) * across.weight(x);
        sum = {sum.r + weight * sample[0], sum.g + weight * sample[1], sum.b + weight * sample[2]};
        total += weight;
      }
    }
    const float scale = 1.0F / (total * kFullScale);
    return {sum.r * scale, sum.g * scale, sum.b * scale};
  }

  SIMCLR_DEVICE Rgb jittered(Rgb pixel, JitterStep step, float mean_gray) const {
    if (step == JitterStep::kBrightness) return blend(pixel, 0, params_.brightness);
    if (step == JitterStep::kContrast) return blend(pixel, mean_gray, params_.contrast);
    if (step == JitterStep::kSaturation) return blend(pixel, gray_of(pixel), params_.saturation);
    return shift_hue(pixel, params_.hue);
  }

  AugmentParams params_;
  const Sample* crop_;
  int row_samples_;
  int size_;
  uint32_t order_ = 0;  // a byte a step; indexing the array would put it in local memory
};

template <class Sample>
__global__ void __launch_bounds__(kThreads)
    mean_gray_kernel(const Images<Sample> images, const FastDivmod size,
                     const AugmentParams* params, float* mean_grays) {
  const AugmentParams& aug = params[blockIdx.x];
  const ViewMaker<Sample> maker(images, aug);
  const int area = size.value() * size.value();
  float sum[1] = {};
  for (int index = thread_index(); index < (aug.jitter ? area : 0); index += kThreads) {
    const int row = size.quotient(index);
    sum[0] += gray_of(maker.before_contrast(row, index - row * size.value()));
  }
  sum_over_block(sum);
  if (thread_index() == 0) mean_grays[blockIdx.x] = sum[0] / static_cast<float>(area);
}

// Planes of floats in shared memory.
struct Planes {
  uint32_t start;
  int area;

  SIMCLR_DEVICE uint32_t offset(int plane, int index) const {
    return start + (plane * area + index) * sizeof(float);
  }
  SIMCLR_DEVICE void store(int index, Rgb pixel) const {
    ptx::store_shared(offset(0, index), pixel.r);
    ptx::store_shared(offset(1, index), pixel.g);
    ptx::store_shared(offset(2, index), pixel.b);
  }
  // The weights are at the start of shared memory.
  SIMCLR_DEVICE Rgb blurred(int first, int step, int taps) const {
    Rgb sum = {};
#pragma unroll 2
    for (int tap = 0, index = first; tap < taps; ++tap, index += step) {
      const auto weight = ptx::load_shared<float>(tap * sizeof(float));
      sum.r += weight * ptx::load_shared<float>(offset(0, index));
      sum.g += weight * ptx::load_shared<float>(offset(1, index));
      sum.b += weight * ptx::load_shared<float>(offset(2, index));
    }
    return sum;
  }
};

constexpr int kWeightBytes = kWarpSize * sizeof(float);
static_assert(2 * kLargestRadius + 1 <= kWarpSize);

int blur_shared_bytes(int radius) {
  const int side = kTile + 2 * radius;
  if (radius == 0) return 0;
  return kWeightBytes + kPlanes * side * (side + kTile) * static_cast<int>(sizeof(float));
}

// Leaves the tile blurred along its rows, with `radius` more rows above and below.
template <class Sample>
SIMCLR_DEVICE Planes blur_rows(const ViewMaker<Sample>& maker, float mean_gray, float sigma,
                               int radius, int size, int top, int left) {
  const int taps = 2 * radius + 1;
  if (warp_index() == 0) {
    const float weight = lane_index() < taps ? blur_weight(lane_index() - radius, sigma) : 0.0F;
    ptx::store_shared(lane_index() * sizeof(float), weight / sum_over_warp(weight));
  }
  const int width = min(kTile, size - left);
  const int padded_width = width + 2 * radius;
  const int padded_height = min(kTile, size - top) + 2 * radius;
  const Planes sharp{kWeightBytes, padded_height * padded_width};
  for (int index = thread_index(); index < sharp.area; index += kThreads) {
    const int row = reflect(top - radius + index / padded_width, size);
    const int column = reflect(left - radius + index % padded_width, size);
    sharp.store(index, maker.finished(row, column, mean_gray));
  }
  __syncthreads();
  const Planes rows{sharp.offset(kPlanes, 0), padded_height * kTile};
  for (int row = warp_index(); row < padded_height; row += kThreads / kWarpSize) {
    if (lane_index() >= width) break;
    rows.store(row * kTile + lane_index(),
               sharp.blurred(row * padded_width + lane_index(), 1, taps));
  }
  __syncthreads();
  return rows;
}

struct Normalisation {
  Rgb mean;
  Rgb invstd;
};

// The view's type is a run-time argument, since it only matters to the last instruction.
SIMCLR_DEVICE void store_pixel(void* views, DType type, int64_t pixel, float4 values) {
  const int64_t offset = pixel * kViewChannels;
  if (type == DType::kF32) return store_four(static_cast<float*>(views) + offset, values);
  if (type == DType::kF16) return store_four(static_cast<Half*>(views) + offset, values);
  store_four(static_cast<Bf16*>(views) + offset, values);
}

template <class Sample>
__global__ void __launch_bounds__(kThreads, 4)
    augment_kernel(const Images<Sample> images, const PixelGrid tiles, const AugmentParams* params,
                   const float* mean_grays, int largest_radius, const Normalisation normalisation,
                   void* views, DType type) {
  static_assert(kTile == kWarpSize);
  const Pixel tile = tiles.pixel(static_cast<int>(blockIdx.x));
  const int size = images.view_size;
  const int top = tile.row * kTile;
  const int left = tile.column * kTile;
  const ViewMaker<Sample> maker(images, params[tile.image]);
  const float mean_gray = mean_grays[tile.image];
  const float sigma = params[tile.image].blur_sigma;
  const int radius = min(largest_radius, static_cast<int>(ceilf(kSigmasThatCount * sigma)));
  Planes rows = {};
  if (radius > 0) rows = blur_rows(maker, mean_gray, sigma, radius, size, top, left);

  const int column = left + lane_index();
  if (column >= size) return;
  for (int row = warp_index(); row < min(kTile, size - top); row += kThreads / kWarpSize) {
    const Rgb pixel = radius > 0 ? rows.blurred(row * kTile + lane_index(), kTile, 2 * radius + 1)
                                 : maker.finished(top + row, column, mean_gray);
    const Rgb& mean = normalisation.mean;
    const Rgb& scale = normalisation.invstd;
    store_pixel(views, type, (int64_t{tile.image} * size + top + row) * size + column,
                {(pixel.r - mean.r) * scale.r, (pixel.g - mean.g) * scale.g,
                 (pixel.b - mean.b) * scale.b, 0.0F});
  }
}

template <class Sample>
void launch_augment(Queue& queue, const Augment& op) {
  const int views = op.views.shape.n;
  const int size = op.views.shape.h;
  const Images<Sample> images{op.images.as<const Sample>(), op.images.shape.h, op.images.shape.w,
                              size};
  auto* mean_grays = queue.scratch<float>(sizeof(float) * views);
  launch<mean_gray_kernel<Sample>>(queue, {dim3(views), kThreads, kBlockSumBytes<float, 1>}, images,
                                   FastDivmod(size), op.params.data(), mean_grays);

  const PixelGrid tiles(divide_up(size, kTile), divide_up(size, kTile));
  const int radius = std::min(op.blur_size / 2, +kLargestRadius);
  const Normalisation normalisation{{op.mean[0], op.mean[1], op.mean[2]},
                                    {1 / op.stddev[0], 1 / op.stddev[1], 1 / op.stddev[2]}};
  launch<augment_kernel<Sample>>(
      queue, {dim3(views * tiles.area()), kThreads, blur_shared_bytes(radius)}, images, tiles,
      op.params.data(), mean_grays, radius, normalisation, op.views.data, op.views.type);
}

}  // namespace

void prepare(Queue& queue, const Augment& op) {
  queue.reserve_scratch(sizeof(float) * op.views.shape.n);
}

void enqueue(Queue& queue, const Augment& op) {
  if (op.images.type == DType::kU8) return launch_augment<uint8_t>(queue, op);
  launch_augment<uint16_t>(queue, op);
}

}  // namespace simclr::cuda
