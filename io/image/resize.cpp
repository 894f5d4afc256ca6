// Rows are blended first, because that pass is contiguous and vectorises; what is left to blend
// across is then one line that stays in cache.
#include "io/image/resize.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

namespace simclr {
namespace {

// Up to four channels of a pixel.
using Pixel [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
using RoundedPixel [[gnu::vector_size(16)]] = int32_t;

// The source pixels behind each output pixel of one axis. All have `taps` of them, padded with
// zero weights.
struct Filter {
  int taps;
  std::vector<int> first;
  std::vector<float> weights;

  Filter(int source_size, int output_size) : Filter(source_size, source_size, output_size) {}

  // The source is centred in `padded_size` pixels, of which the others are black.
  Filter(int source_size, int padded_size, int output_size) : first(output_size) {
    const double scale = static_cast<double>(padded_size) / output_size;
    const double radius = std::max(scale, 1.0);
    const int margin = (padded_size - source_size) / 2;
    const int padded_taps = std::min(padded_size, static_cast<int>(std::ceil(2 * radius)));
    taps = std::min(source_size, padded_taps);
    weights.resize(static_cast<size_t>(taps) * output_size);
    for (int output = 0; output < output_size; ++output) {
      const double centre = scale * (output + 0.5);
      const auto weight = [&](int pixel) {
        return static_cast<float>(std::max(0.0, 1 - std::abs(pixel + 0.5 - centre) / radius));
      };
      const int start = std::clamp<int>(std::lround(centre - radius), 0, padded_size - padded_taps);
      float sum = 0;
      for (int tap = 0; tap < padded_taps; ++tap) sum += weight(start + tap);
      first[output] = std::clamp(start - margin, 0, source_size - taps);
      float* own = &weights[static_cast<size_t>(taps) * output];
      for (int tap = 0; tap < taps; ++tap) own[tap] = weight(margin + first[output] + tap) / sum;
    }
  }
};

#ifdef __x86_64__

// The same products and sums as in `blend`, in the same order, for a band of 8 output rows at a
// time. Each row has a lane, so that blending across needs no shuffles. Highway's AVX2 target is
// not used, because it includes FMA, which rounds differently.
constexpr int kBand = 8;
constexpr int kRun = 8;  // vectors of one row that are blended down together

struct alignas(32) Lanes {
  __m256 values;
};

// Of the 8 by 8 floats whose rows are `stride` vectors apart.
[[gnu::target("avx2"), gnu::always_inline]] inline void transpose(const Lanes* rows, int stride,
                                                                  Lanes* out) {
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    __m256 pairs[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      pairs[i] =
          _mm256_loadu2_m128(reinterpret_cast<const float*>(&rows[(i + 4) * stride]) + 4 * half,
                             reinterpret_cast<const float*>(&rows[i * stride]) + 4 * half);
    }
    const __m256 a = _mm256_unpacklo_ps(pairs[0], pairs[1]);
    const __m256 b = _mm256_unpacklo_ps(pairs[2], pairs[3]);
    const __m256 c = _mm256_unpackhi_ps(pairs[0], pairs[1]);
    const __m256 d = _mm256_unpackhi_ps(pairs[2], pairs[3]);
    out++->values = _mm256_shuffle_ps(a, b, 0x44);
    out++->values = _mm256_shuffle_ps(a, b, 0xee);
    out++->values = _mm256_shuffle_ps(c, d, 0x44);
    out++->values = _mm256_shuffle_ps(c, d, 0xee);
  }
}

// The taps of one output row, without the zero weights at their ends.
struct RowTaps {
  const uint8_t* samples;  // of the first
  const float* weights;
  const float* end;

  RowTaps() = default;
  RowTaps(const Filter& down, int row, const uint8_t* corner, int64_t stride)
      : samples(corner + stride * down.first[row]),
        weights(&down.weights[row * down.taps]),
        end(weights + down.taps) {
    for (; *weights == 0; ++weights) samples += stride;
    while (end[-1] == 0) --end;
  }
};

[[gnu::target("avx2"), gnu::always_inline]] inline __m256 widen(const uint8_t* samples) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(samples)));
}

// Fills 8 * kRun samples of `line`, from `first`. The source's rows are `stride` bytes apart.
[[gnu::target("avx2")]] void blend_down(const RowTaps* rows, int64_t stride, int first,
                                        Lanes* line) {
  Lanes tile[kBand * kRun];
  for (int row = 0; row < kBand; ++row) {
    const uint8_t* samples = rows[row].samples + first;
    const float* weight = rows[row].weights;
    __m256 sums[kRun];
#pragma GCC unroll kRun
    for (int i = 0; i < kRun; ++i) sums[i] = *weight * widen(samples + 8 * i);
    for (++weight; weight != rows[row].end; ++weight) {
      samples += stride;
#pragma GCC unroll kRun
      for (int i = 0; i < kRun; ++i) sums[i] += *weight * widen(samples + 8 * i);
    }
#pragma GCC unroll kRun
    for (int i = 0; i < kRun; ++i) tile[row * kRun + i].values = sums[i];
  }
  for (int i = 0; i < kRun; ++i) transpose(&tile[i], kRun, line + first + 8 * i);
}

// Writes the band's 8 pixels from column `left`, to rows that are `stride` bytes apart. kTaps is
// the filter's count, or 0 for any.
template <int kTaps>
[[gnu::target("avx2")]] void blend_across(const Lanes* line, const Filter& across, int left,
                                          int64_t stride, uint8_t* out) {
  Lanes columns[8];
  const int taps = kTaps > 0 ? kTaps : across.taps;
  const float* weight = &across.weights[left * taps];
#pragma GCC unroll 8
  for (int x = 0; x < 8; ++x) {
    __m256 red = _mm256_set1_ps(0.5F);
    __m256 green = red;
    __m256 blue = red;
    const Lanes* pixel = line + 3 * across.first[left + x];
#pragma GCC unroll 4
    for (int tap = 0; tap < taps; ++tap, ++weight, pixel += 3) {
      red += *weight * pixel[0].values;
      green += *weight * pixel[1].values;
      blue += *weight * pixel[2].values;
    }
    columns[x].values =
        _mm256_castsi256_ps(_mm256_cvttps_epi32(red) | _mm256_cvttps_epi32(green) << 8 |
                            _mm256_cvttps_epi32(blue) << 16);
  }
  Lanes rows[kBand];
  transpose(columns, 1, rows);
  const __m256i without_fourths = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
#pragma GCC unroll kBand
  for (int row = 0; row < kBand; ++row, out += stride) {
    const __m256i dense = _mm256_permutevar8x32_epi32(
        _mm256_shuffle_epi8(_mm256_castps_si256(rows[row].values), without_fourths),
        _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_castsi256_si128(dense));
    _mm_storeu_si64(out + 16, _mm256_extracti128_si256(dense, 1));
  }
}

// False if the CPU or the sizes do not allow it. The last step along each axis overlaps the one
// before it, so nothing outside the crop is read and nothing outside the target is written.
bool resize_in_bands(const uint8_t* corner, int64_t source_pitch, const Crop& crop,
                     const ImageFormat& target, int64_t pitch, uint8_t* out) {
  const int samples = 3 * crop.width;
  if (!__builtin_cpu_supports("avx2") || samples < 8 * kRun || target.height < kBand ||
      target.width < 8) {
    return false;
  }
  const Filter down(crop.height, target.height);
  const Filter across(crop.width, target.width);
  const std::unique_ptr<Lanes[]> line(new Lanes[samples]);
  const auto blend_band = across.taps == 3   ? blend_across<3>
                          : across.taps == 4 ? blend_across<4>
                                             : blend_across<0>;
  const auto in_steps = [](int size, int step, auto work) {
    for (int first = 0; first < size; first += step) work(std::min(first, size - step));
  };
  in_steps(target.height, kBand, [&](int top) {
    RowTaps rows[kBand];
    for (int row = 0; row < kBand; ++row) rows[row] = {down, top + row, corner, 3 * source_pitch};
    in_steps(samples, 8 * kRun,
             [&](int first) { blend_down(rows, 3 * source_pitch, first, line.get()); });
    in_steps(target.width, 8, [&](int left) {
      blend_band(line.get(), across, left, 3 * pitch, out + 3 * (pitch * top + left));
    });
  });
  return true;
}

#endif

// `channels` is a number, or a constant that gives a usual count loops of its own.
template <typename Sample, typename Count>
void blend(const Sample* corner, int64_t source_pitch, int width, Count channels,
           const Filter& down, const Filter& across, int64_t pitch, Sample* out) {
  const int samples = channels * width;
  std::vector<float> storage(samples + 3);
  float* line = storage.data();
  for (int row = 0; row < std::ssize(down.first); ++row) {
    std::fill(storage.begin(), storage.end(), 0.0F);
    for (int tap = 0; tap < down.taps; ++tap) {
      const float weight = down.weights[row * down.taps + tap];
      if (weight == 0) continue;
      const Sample* source = corner + channels * source_pitch * (down.first[row] + tap);
#pragma omp simd
      for (int i = 0; i < samples; ++i) line[i] += weight * source[i];
    }
    Sample* pixel = out + channels * pitch * row;
    const float* weights = across.weights.data();
    const int taps = across.taps;
    for (const int first : across.first) {
      for (int channel = 0; channel < channels; channel += 4) {
        Pixel sum = {0.5F, 0.5F, 0.5F, 0.5F};
        for (int tap = 0; tap < taps; ++tap) {
          sum += weights[tap] *
                 *reinterpret_cast<const Pixel*>(line + channels * (first + tap) + channel);
        }
        const RoundedPixel rounded = __builtin_convertvector(sum, RoundedPixel);
        for (int i = 0; i < 4; ++i) {
          if (channel + i < channels) *pixel++ = static_cast<Sample>(rounded[i]);
        }
      }
      weights += taps;
    }
  }
}

// The crop is centred in black of the size `padded`.
template <typename Sample>
void resize(const Sample* corner, int64_t source_pitch, const Crop& crop, const ImageSize& padded,
            const ImageFormat& target, int64_t pitch, Sample* out) {
#ifdef __x86_64__
  if constexpr (sizeof(Sample) == 1) {
    if (target.channels == 3 && padded.height == crop.height && padded.width == crop.width &&
        resize_in_bands(corner, source_pitch, crop, target, pitch, out)) {
      return;
    }
  }
#endif
  const Filter down(crop.height, padded.height, target.height);
  const Filter across(crop.width, padded.width, target.width);
  const auto blend_with = [&](auto channels) {
    blend(corner, source_pitch, crop.width, channels, down, across, pitch, out);
  };
  if (target.channels == 1) return blend_with(std::integral_constant<int, 1>());
  if (target.channels == 3) return blend_with(std::integral_constant<int, 3>());
  blend_with(target.channels);
}

// A batch of large crops does not fit in the cache, so long rows are written past it, which saves
// reading the lines that they replace.
void copy_rows(const std::byte* from, int64_t from_stride, int rows, int64_t row_bytes,
               int64_t to_stride, std::byte* to) {
  for (int row = 0; row < rows; ++row) {
    const std::byte* source = from + row * from_stride;
    std::byte* target = to + row * to_stride;
    int64_t done = 0;
#ifdef __x86_64__
    constexpr int kLine = 64;
    if (row_bytes >= 6 * kLine) {
      done = -reinterpret_cast<uintptr_t>(target) % kLine;
      std::memcpy(target, source, done);
      for (const int64_t end = row_bytes - (row_bytes - done) % kLine; done < end; done += 16) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(target + done),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done)));
      }
    }
#endif
    std::memcpy(target + done, source + done, row_bytes - done);
  }
#ifdef __x86_64__
  _mm_sfence();
#endif
}

void resize_padded(const Image& image, const Crop& crop, const ImageSize& padded,
                   const ImageFormat& target, int pitch, std::span<std::byte> out) {
  const ImageFormat& source = image.format;
  const int64_t pixel_bytes = source.channels * source.bits / 8;
  if (crop.top < 0 || crop.left < 0 || crop.height < 1 || crop.width < 1 ||
      crop.top + crop.height > source.height || crop.left + crop.width > source.width ||
      target.bits != source.bits || target.channels != source.channels || pitch < target.width ||
      std::ssize(out) < (int64_t{pitch} * (target.height - 1) + target.width) * pixel_bytes) {
    throw std::logic_error("a crop outside its image or its slot");
  }
  const std::byte* corner =
      &image.pixels[(int64_t{crop.top} * source.width + crop.left) * pixel_bytes];
  if (crop.height == target.height && crop.width == target.width) {
    copy_rows(corner, source.width * pixel_bytes, crop.height, crop.width * pixel_bytes,
              pitch * pixel_bytes, out.data());
  } else if (source.bits == 8) {
    resize(reinterpret_cast<const uint8_t*>(corner), source.width, crop, padded, target, pitch,
           reinterpret_cast<uint8_t*>(out.data()));
  } else {
    resize(reinterpret_cast<const uint16_t*>(corner), source.width, crop, padded, target, pitch,
           reinterpret_cast<uint16_t*>(out.data()));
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

Crop rescaled(const Crop& crop, const ImageSize& from, const ImageSize& to) {
  const auto nearest = [](int64_t edge, int old_side, int new_side) {
    return static_cast<int>((edge * new_side + old_side / 2) / old_side);
  };
  const int top = nearest(crop.top, from.height, to.height);
  const int left = nearest(crop.left, from.width, to.width);
  return {top, left, nearest(crop.top + crop.height, from.height, to.height) - top,
          nearest(crop.left + crop.width, from.width, to.width) - left};
}

void resize_crop(const Image& image, const Crop& crop, const ImageFormat& target, int pitch,
                 std::span<std::byte> out) {
  resize_padded(image, crop, {crop.height, crop.width}, target, pitch, out);
}

void resize_whole(const Image& image, Resize how, const ImageFormat& target, int pitch,
                  std::span<std::byte> out) {
  const ImageFormat& source = image.format;
  const Crop all{0, 0, source.height, source.width};
  if (how != Resize::kPad) {
    return resize_crop(image, how == Resize::kCrop ? central_crop(source, target) : all, target,
                       pitch, out);
  }
  const auto padded = [](double side, double to, double from, int own) {
    return static_cast<int>(std::clamp<double>(std::round(side * to / from), own, 1 << 30));
  };
  resize_padded(image, all,
                {padded(source.width, target.height, target.width, source.height),
                 padded(source.height, target.width, target.height, source.width)},
                target, pitch, out);
}

}  // namespace simclr
