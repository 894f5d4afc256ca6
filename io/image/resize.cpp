// Rows are blended first, because that pass is contiguous and vectorises; what is left to blend
// across is then one line that stays in cache.
#include "io/image/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace simclr {
namespace {

// Red, green, blue and a lane that is not used.
using Pixel [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
using RoundedPixel [[gnu::vector_size(16)]] = int32_t;

// The source pixels behind each output pixel of one axis. All have `taps` of them, padded with
// zero weights.
struct Filter {
  int taps;
  std::vector<int> first;
  std::vector<float> weights;

  Filter(int source_size, int output_size) : first(output_size) {
    const double scale = static_cast<double>(source_size) / output_size;
    const double radius = std::max(scale, 1.0);
    taps = std::min(source_size, static_cast<int>(std::ceil(2 * radius)));
    weights.resize(static_cast<size_t>(taps) * output_size);
    for (int output = 0; output < output_size; ++output) {
      const double centre = scale * (output + 0.5);
      first[output] = std::clamp<int>(std::lround(centre - radius), 0, source_size - taps);
      float* own = &weights[static_cast<size_t>(taps) * output];
      float sum = 0;
      for (int tap = 0; tap < taps; ++tap) {
        own[tap] = std::max(0.0, 1 - std::abs(first[output] + tap + 0.5 - centre) / radius);
        sum += own[tap];
      }
      for (int tap = 0; tap < taps; ++tap) own[tap] /= sum;
    }
  }
};

template <typename Sample>
void resize(const Sample* corner, int64_t source_pitch, const Crop& crop, const ImageFormat& target,
            int64_t pitch, Sample* out) {
  const Filter down(crop.height, target.height);
  const Filter across(crop.width, target.width);
  const int samples = 3 * crop.width;
  std::vector<float> storage(samples + 1);
  float* line = storage.data();
  for (int row = 0; row < target.height; ++row) {
    std::fill(storage.begin(), storage.end(), 0.0F);
    for (int tap = 0; tap < down.taps; ++tap) {
      const float weight = down.weights[row * down.taps + tap];
      if (weight == 0) continue;
      const Sample* source = corner + 3 * source_pitch * (down.first[row] + tap);
#pragma omp simd
      for (int i = 0; i < samples; ++i) line[i] += weight * source[i];
    }
    Sample* pixel = out + 3 * pitch * row;
    const float* weight = across.weights.data();
    const int taps = across.taps;
    for (const int first : across.first) {
      Pixel sum = {0.5F, 0.5F, 0.5F, 0.5F};
      for (int tap = 0; tap < taps; ++tap) {
        sum += *weight++ * *reinterpret_cast<const Pixel*>(line + 3 * (first + tap));
      }
      const RoundedPixel rounded = __builtin_convertvector(sum, RoundedPixel);
      *pixel++ = static_cast<Sample>(rounded[0]);
      *pixel++ = static_cast<Sample>(rounded[1]);
      *pixel++ = static_cast<Sample>(rounded[2]);
    }
  }
}

}  // namespace

Crop central_crop(const ImageFormat& image, const ImageFormat& target) {
  const auto scaled = [](double side, double to, double from, int limit) {
    return static_cast<int>(std::clamp<double>(std::round(side * to / from), 1, limit));
  };
  const int height = scaled(image.width, target.height, target.width, image.height);
  const int width = scaled(image.height, target.width, target.height, image.width);
  return {(image.height - height) / 2, (image.width - width) / 2, height, width};
}

void resize_crop(const Image& image, const Crop& crop, const ImageFormat& target, int pitch,
                 std::span<std::byte> out) {
  const ImageFormat& source = image.format;
  const int64_t pixel_bytes = 3 * source.bits / 8;
  if (crop.top < 0 || crop.left < 0 || crop.height < 1 || crop.width < 1 ||
      crop.top + crop.height > source.height || crop.left + crop.width > source.width ||
      target.bits != source.bits || pitch < target.width ||
      std::ssize(out) < (int64_t{pitch} * (target.height - 1) + target.width) * pixel_bytes) {
    throw std::logic_error("a crop outside its image or its slot");
  }
  const std::byte* corner =
      &image.pixels[(int64_t{crop.top} * source.width + crop.left) * pixel_bytes];
  if (crop.height == target.height && crop.width == target.width) {
    for (int64_t row = 0; row < crop.height; ++row) {
      std::memcpy(&out[row * pitch * pixel_bytes], corner + row * source.width * pixel_bytes,
                  crop.width * pixel_bytes);
    }
  } else if (source.bits == 8) {
    resize(reinterpret_cast<const uint8_t*>(corner), source.width, crop, target, pitch,
           reinterpret_cast<uint8_t*>(out.data()));
  } else {
    resize(reinterpret_cast<const uint16_t*>(corner), source.width, crop, target, pitch,
           reinterpret_cast<uint16_t*>(out.data()));
  }
}

}  // namespace simclr
