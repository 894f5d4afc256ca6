// A Gaussian blur of pixels in shared memory: along the rows in place, and then down the columns.
//
// In both passes a thread makes a run of four neighbours along the axis, so that each pixel that it
// loads serves four sums.
#pragma once

#include "kernels/cuda/augment_colours.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/math/resample.h"

namespace simclr::cuda {

// Beyond six sigmas a weight is below 2e-8 of the centre's, and is lost in a float sum.
inline constexpr float kSigmasThatCount = 6;
inline constexpr int kLargestBlurRadius = static_cast<int>(kSigmasThatCount * kLargestBlurSigma);

inline constexpr int kBlurRun = 4;
inline constexpr int kBlurWeightBytes = kWarpSize * sizeof(float);
static_assert(2 * kLargestBlurRadius + kBlurRun <= kWarpSize);

struct Gaussian {
  float sigma;
  int radius;  // 0: no blur
};

SIMCLR_DEVICE Gaussian cut_gaussian(float sigma, int largest_radius) {
  return {sigma, min(largest_radius, static_cast<int>(ceilf(kSigmasThatCount * sigma)))};
}

// Some neighbouring rows, or columns.
struct Extent {
  int first;
  int count;
};

// A rectangle of pixels in shared memory.
template <class Value>
struct HeldPixels {
  uint32_t start;
  int height;
  int width;

  // The pitch is odd, which puts the same column of neighbouring rows in different banks.
  SIMCLR_HOST_DEVICE uint32_t row_bytes() const { return (width | 1) * sizeof(Value); }
  SIMCLR_HOST_DEVICE uint32_t offset(int row, int column) const {
    return start + row * row_bytes() + column * static_cast<uint32_t>(sizeof(Value));
  }
  SIMCLR_HOST_DEVICE uint32_t end() const { return offset(height - 1, width); }

  SIMCLR_DEVICE Value load(int row, int column) const {
    return ptx::load_shared<Value>(offset(row, column));
  }
  SIMCLR_DEVICE void store(int row, int column, Value pixel) const {
    ptx::store_shared(offset(row, column), pixel);
  }
};

// Deals the positions of a rectangle to the block's threads, row by row.
template <class Visit>
SIMCLR_DEVICE void for_each_position(int height, int width, const Visit& visit) {
  const int down = static_cast<int>(blockDim.x) / width;
  const int across = static_cast<int>(blockDim.x) % width;
  int column = thread_index() % width;
#pragma unroll 1
  for (int row = thread_index() / width; row < height; row += down) {
    visit(row, column);
    column += across;
    if (column >= width) {
      column -= width;
      ++row;
    }
  }
}

// The held pixels are mirrored about their edges. Where an edge is not the image's, they must
// therefore reach the radius beyond the pixels that are wanted.
template <class Value>
class SharedBlur {
 public:
  // `weights` is the offset of kBlurWeightBytes in shared memory.
  SIMCLR_DEVICE SharedBlur(const HeldPixels<Value>& held, uint32_t weights, Gaussian gaussian)
      : held_(held), weights_(weights), sigma_(gaussian.sigma), radius_(gaussian.radius) {}

  // The whole block calls this once it has stored the pixels, and needs a thread for each column
  // of whole runs. Rows and columns count from the first that is held.
  template <class Emit>
  SIMCLR_DEVICE void run(Extent rows, Extent columns, const Emit& emit) const {
    if (warp_index() == 0) {
      const int offset = lane_index() - radius_;
      const float weight = offset <= radius_ ? blur_weight(offset, sigma_) : 0.0F;
      ptx::store_shared(weights_ + lane_index() * sizeof(float), weight / sum_over_warp(weight));
    }
    __syncthreads();
    blur_rows(columns);
    __syncthreads();
    for_each_position(divide_up(rows.count, kBlurRun), columns.count, [&](int run, int across) {
      const int row = rows.first + run * kBlurRun;
      const int column = columns.first + across;
      const Run sums = blurred(held_.offset(0, column), held_.row_bytes(), held_.height, row);
#pragma unroll
      for (int i = 0; i < kBlurRun; ++i) {
        if (row + i < rows.first + rows.count) emit(row + i, column, sums.pixels[i]);
      }
    });
  }

 private:
  struct Run {
    Value pixels[kBlurRun];
  };

  // From `first` on, in a line of `length` pixels that lie `stride` bytes apart. A run may stick
  // out of the wanted pixels; what it has there is meaningless.
  SIMCLR_DEVICE Run blurred(uint32_t line, uint32_t stride, int length, int first) const {
    Run sums = {};
    float weights[kBlurRun] = {};  // of the loaded pixel in each sum
#pragma unroll 4
    for (int tap = 0; tap < 2 * radius_ + kBlurRun; ++tap) {
      const int mirrored = reflect(first - radius_ + tap, length);
      const int index = mirrored > 0 ? mirrored : 0;
      const auto pixel = ptx::load_shared<Value>(line + index * stride);
#pragma unroll
      for (int i = kBlurRun - 1; i > 0; --i) weights[i] = weights[i - 1];
      weights[0] = ptx::load_shared<float>(weights_ + tap * sizeof(float));
#pragma unroll
      for (int i = 0; i < kBlurRun; ++i) add_weighted(sums.pixels[i], weights[i], pixel);
    }
    return sums;
  }

  // A round reads some whole rows and then overwrites them. Neighbouring lanes take the same run of
  // kBlurRun rows, which fills the banks between one run and the next.
  SIMCLR_DEVICE void blur_rows(Extent columns) const {
    const int band_threads = divide_up(columns.count, kBlurRun) * kBlurRun;
    const int round_rows = static_cast<int>(blockDim.x) / band_threads * kBlurRun;
    const int own_row = thread_index() / band_threads * kBlurRun + thread_index() % kBlurRun;
    const int column = columns.first + thread_index() % band_threads / kBlurRun * kBlurRun;
    for (int top = 0; top < held_.height; top += round_rows) {
      const int row = top + own_row;
      const bool has_run = own_row < round_rows && row < held_.height;
      Run sums = {};
      if (has_run) sums = blurred(held_.offset(row, 0), sizeof(Value), held_.width, column);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kBlurRun; ++i) {
        if (has_run && column + i < columns.first + columns.count) {
          held_.store(row, column + i, sums.pixels[i]);
        }
      }
    }
  }

  HeldPixels<Value> held_;
  uint32_t weights_;
  float sigma_;
  int radius_;
};

}  // namespace simclr::cuda
