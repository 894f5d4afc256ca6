// One pixel of a view before the blur: crop, resize, flip, rotation and jitter.
#pragma once

#include "kernels/cuda/augment_colours.cuh"
#include "kernels/math/resample.h"

namespace simclr::cuda {

template <class Sample>
struct SourceImages {
  const Sample* samples;
  int height;
  int width;
  int channels;
  int view_size;
};

// Makes one word of each pixel. Without kRotates, no view of the launch has an angle.
template <class SampleType, class ColoursType, bool kRotates>
class ViewMaker {
 public:
  using Sample = SampleType;
  using Colours = ColoursType;
  using Value = typename Colours::Value;
  // As many as a multiprocessor has registers for, in one block or in several.
  static constexpr int kMostThreads = Colours::kMeans > 1 ? 512 : kRotates ? 768 : 1024;

  SIMCLR_DEVICE ViewMaker(const SourceImages<Sample>& images, const AugmentParams& aug, int word)
      : colours(aug, images.channels, word),
        crop_(images.samples +
              ((int64_t{aug.image} * images.height + aug.top) * images.width + aug.left) *
                  colours.channels()),
        row_samples_(images.width * colours.channels()),
        size_(images.view_size),
        down_(aug.height, size_),
        across_(aug.width, size_),
        rotation_(aug.rotation),
        flip_(aug.flip),
        vertical_flip_(aug.vertical_flip) {}

  SIMCLR_DEVICE Value before_contrast(int row, int column) const {
    if constexpr (kRotates) return colours.before_contrast(rotated(row, column));
    return colours.before_contrast(upright(row, column));
  }

  Colours colours;

 private:
  static constexpr float kFullScale = sizeof(Sample) == 1 ? 255.0F : 65535.0F;

  // The four upright pixels are made anew each time. After quarter turns only one has a weight.
  SIMCLR_DEVICE Value rotated(int row, int column) const {
    const RotatedPixel from = rotated_from(rotation_, row, column, size_);
    Value sum = {};
#pragma unroll 1
    for (int corner = 0; corner < 4; ++corner) {
      const int y = from.down.first + corner / 2;
      const int x = from.across.first + corner % 2;
      const float weight = (corner / 2 == 0 ? 1 - from.down.share : from.down.share) *
                           (corner % 2 == 0 ? 1 - from.across.share : from.across.share);
      if (weight == 0 || min(x, y) < 0 || x >= size_ || y >= size_) continue;
      add_weighted(sum, weight, upright(y, x));
    }
    return sum;
  }

  SIMCLR_DEVICE Value upright(int row, int column) const {
    if (vertical_flip_) row = size_ - 1 - row;
    if (flip_) column = size_ - 1 - column;
    return down_.has_pairs() && across_.has_pairs()
               ? resized(down_.pair(row), across_.pair(column))
               : resized(down_.window(row), across_.window(column));
  }

  SIMCLR_DEVICE const Sample* source(int row, int column) const {
    return crop_ + static_cast<uint32_t>(column * colours.channels()) +
           uint64_t{row_samples_} * static_cast<uint32_t>(row);
  }

  SIMCLR_DEVICE Value resized(ResizePair down, ResizePair across) const {
    const Sample* upper = source(down.first, across.first);
    const Sample* lower = upper + row_samples_;
    const float right = across.share * (1 / kFullScale);
    const float left = 1 / kFullScale - right;
    Value sum = {};
    add_weighted(sum, (1 - down.share) * left, colours.load(upper));
    add_weighted(sum, (1 - down.share) * right, colours.load(upper + colours.channels()));
    add_weighted(sum, down.share * left, colours.load(lower));
    add_weighted(sum, down.share * right, colours.load(lower + colours.channels()));
    return sum;
  }

  SIMCLR_DEVICE Value resized(const ResizeWindow& down, const ResizeWindow& across) const {
    Value sum = {};
    float total = 0;
#pragma unroll 1
    for (int y = down.first; y < down.last; ++y) {
      const Sample* pixel = source(y, across.first);
#pragma unroll 1
      for (int x = across.first; x < across.last; ++x, pixel += colours.channels()) {
        const float weight = down.weight(y) * across.weight(x);
        add_weighted(sum, weight, colours.load(pixel));
        total += weight;
      }
    }
    return scaled(sum, 1.0F / (total * kFullScale));
  }

  const Sample* crop_;
  uint32_t row_samples_;
  int size_;
  ResizeWindows down_;
  ResizeWindows across_;
  Rotation rotation_;
  bool flip_;
  bool vertical_flip_;
};

}  // namespace simclr::cuda
