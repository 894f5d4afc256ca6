// A row goes in runs of a few hundred samples. A run's values are first put in the planes' order,
// unless they are stored so, and are then scaled.
#include "io/dataset/levels.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>
#include <limits>

namespace simclr {
namespace {

constexpr int kRunSamples = 512;

template <typename Out>
constexpr double kWhite = std::numeric_limits<Out>::max();

// How far outside the range a value may lie, as a share of it, before that is reported.
constexpr double kMargin = 0.1;

template <typename Word>
Word word_at(const std::byte* values, int64_t index) {
  Word word;
  std::memcpy(&word, values + index * sizeof(Word), sizeof(Word));
  return word;
}

// Three channels of each pixel. `pitch` is a number, or a constant that gives RGB loops of its own.
template <typename Word, typename Pitch>
void copy_three(const std::byte* values, int64_t first, int64_t second, int64_t third, int64_t step,
                int pixels, Pitch pitch, Word* out) {
  if (first == second && first == third) {
#pragma GCC unroll 4
    for (int64_t at = first; pixels > 0; --pixels, at += step, out += pitch)
      out[0] = out[1] = out[2] = word_at<Word>(values, at);
  }
#pragma GCC unroll 4
  for (int64_t at = 0; pixels > 0; --pixels, at += step, out += pitch) {
    out[0] = word_at<Word>(values, first + at);
    out[1] = word_at<Word>(values, second + at);
    out[2] = word_at<Word>(values, third + at);
  }
}

// Copies `pixels` pixels from the stored element `first` on.
template <typename Word>
void interleave(const std::byte* values, const PixelLayout& layout, int64_t first, int pixels,
                std::span<const Plane> planes, Word* out) {
  const auto count = static_cast<int>(planes.size());
  const int64_t step = layout.column_stride;
  const auto start = [&](int c) { return first + planes[c].place * layout.channel_stride; };
  if (count == 3) {
    return copy_three(values, start(0), start(1), start(2), step, pixels,
                      std::integral_constant<int, 3>(), out);
  }
  int c = 0;
  for (; c + 3 <= count; c += 3)
    copy_three(values, start(c), start(c + 1), start(c + 2), step, pixels, count, out + c);
  for (; c < count; ++c) {
    for (int64_t x = 0, at = start(c); x < pixels; ++x, at += step)
      out[x * count + c] = word_at<Word>(values, at);
  }
}

bool has_dense_rows(const PixelLayout& layout, std::span<const Plane> planes) {
  bool dense = layout.column_stride == std::ssize(planes);
  for (int c = 0; c < std::ssize(planes); ++c)
    dense &= planes[c].place * layout.channel_stride == c;
  return dense;
}

// The scale of each sample of a run.
struct RunScale {
  std::array<double, kRunSamples> low;
  std::array<double, kRunSamples> factor;
  // Levels between these need no closer look.
  double lowest;
  double highest;
};

#ifdef __x86_64__
// The same arithmetic as in scale_run(), and so without FMA, for whole groups of eight. Returns
// how many samples it has done, which is none if it met a value that may have to be reported.
template <typename Out, typename Load>
[[gnu::target("avx2")]] int scale_run_avx2(const Load load, int samples, const RunScale& scale,
                                           const std::optional<double> no_data, Out* out) {
  samples -= samples % 8;
  std::array<double, kRunSamples> values;
#pragma omp simd
  for (int i = 0; i < samples; ++i) values[i] = load(i);
  const bool nan_is_mark = is_no_data(NAN, no_data);
  const __m256d white = _mm256_set1_pd(kWhite<Out>);
  __m256d strays = _mm256_setzero_pd();
  for (int first = 0; first < samples; first += 8) {
    __m128i halves[2];
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const int i = first + 4 * half;
      const __m256d value = _mm256_loadu_pd(&values[i]);
      __m256d level = (value - _mm256_loadu_pd(&scale.low[i])) * _mm256_loadu_pd(&scale.factor[i]);
      if (no_data) {
        level = _mm256_andnot_pd(nan_is_mark
                                     ? _mm256_cmp_pd(value, value, _CMP_UNORD_Q)
                                     : _mm256_cmp_pd(value, _mm256_set1_pd(*no_data), _CMP_EQ_OQ),
                                 level);
      }
      strays = _mm256_or_pd(
          strays, _mm256_or_pd(_mm256_cmp_pd(level, _mm256_set1_pd(scale.lowest), _CMP_NGE_UQ),
                               _mm256_cmp_pd(level, _mm256_set1_pd(scale.highest), _CMP_GT_OQ)));
      halves[half] = _mm256_cvttpd_epi32(_mm256_min_pd(level, white) + 0.5);
    }
    const __m128i words = _mm_packus_epi32(halves[0], halves[1]);  // negative ones become 0
    const __m128i levels = sizeof(Out) == 1 ? _mm_packus_epi16(words, words) : words;
    std::memcpy(out + first, &levels, 8 * sizeof(Out));
  }
  return _mm256_movemask_pd(strays) != 0 ? 0 : samples;
}
#endif

template <typename Out>
void scale_run(const std::byte* run, const StoredImage& stored, int samples, const RunScale& scale,
               std::span<Plane> planes, Out* out) {
  with_numbers(run, stored.type, [&, no_data = stored.no_data](auto load) {
    int i = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) i = scale_run_avx2(load, samples, scale, no_data, out);
#endif
    for (; i < samples; ++i) {
      const double level =
          is_no_data(load(i), no_data) ? 0 : (load(i) - scale.low[i]) * scale.factor[i];
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative
      out[i] = static_cast<Out>(level > 0 ? std::min(level, kWhite<Out>) + 0.5 : 0);
      if (level >= -kMargin * kWhite<Out> && level <= (1 + kMargin) * kWhite<Out>) continue;
      Plane& plane = planes[i % static_cast<int>(planes.size())];
      if (plane.reports_clipping) plane.fit = std::max(plane.fit, Fit::kClipped);
      if (!std::isfinite(load(i))) plane.fit = Fit::kNotFinite;
    }
  });
}

template <typename Out>
void scale_image(const StoredImage& stored, std::span<Plane> planes, Out* out) {
  // The colours of a grey image are scaled once.
  const bool repeats = planes.size() == 3 && std::ranges::all_of(planes, [&](const Plane& plane) {
                         return plane.place == planes[0].place && plane.range == planes[0].range;
                       });
  if (repeats) planes = planes.first(1);
  const PixelLayout& layout = stored.layout;
  const auto count = static_cast<int>(planes.size());
  const int run_pixels = std::min(kRunSamples / count / 8 * 8, layout.width);
  RunScale scale;
  const bool watches =
      std::ranges::any_of(planes, [](const Plane& plane) { return plane.reports_clipping; });
  scale.lowest = watches ? -kMargin * kWhite<Out> : std::numeric_limits<double>::lowest();
  scale.highest = watches ? (1 + kMargin) * kWhite<Out> : std::numeric_limits<double>::max();
  for (int c = 0; c < count; ++c) {
    const double factor = kWhite<Out> / planes[c].range.width();
    for (int i = c; i < run_pixels * count; i += count) {
      scale.low[i] = planes[c].range.low;
      scale.factor[i] = factor;
    }
  }
  const bool is_dense = has_dense_rows(layout, planes);
  const int64_t bytes = stored.type.bytes;
  std::array<uint64_t, kRunSamples> ordered;
  std::array<Out, kRunSamples> grey;
  for (int row = 0; row < layout.height; ++row) {
    for (int left = 0; left < layout.width; left += run_pixels) {
      const int pixels = std::min(run_pixels, layout.width - left);
      const int64_t first = layout.at(row, left, 0);
      const auto order = [&]<typename Word>(Word) {
        interleave(stored.values.data(), layout, first, pixels, planes,
                   reinterpret_cast<Word*>(ordered.data()));
      };
      if (!is_dense) {
        bytes == 1   ? order(uint8_t{})
        : bytes == 2 ? order(uint16_t{})
        : bytes == 4 ? order(uint32_t{})
                     : order(uint64_t{});
      }
      scale_run(is_dense ? &stored.values[first * bytes]
                         : reinterpret_cast<const std::byte*>(ordered.data()),
                stored, pixels * count, scale, planes, repeats ? grey.data() : out);
      for (int x = 0; repeats && x < pixels; ++x)
        out[3 * x] = out[3 * x + 1] = out[3 * x + 2] = grey[x];
      out += pixels * (repeats ? 3 : count);
    }
  }
}

template <typename Out>
void fill(StoredImage& stored, std::span<Plane> planes, Image& image) {
  const PixelLayout& layout = stored.layout;
  const int64_t row_samples = layout.width * std::ssize(planes);
  const bool keeps_values = stored.type == ElementType{.bytes = sizeof(Out)} &&
                            stored.no_data.value_or(0) == 0 &&
                            std::ranges::all_of(planes, [](const Plane& plane) {
                              return plane.range == PixelRange{0, kWhite<Out>};
                            });
  if (keeps_values && has_dense_rows(layout, planes) && layout.row_stride == row_samples) {
    std::swap(image.pixels, stored.values);
    // An uncompressed TIFF's pixels follow its header.
    image.pixels.erase(image.pixels.begin(), image.pixels.begin() + layout.origin * sizeof(Out));
    return image.resize(image.format);
  }
  image.resize(image.format);
  Out* out = reinterpret_cast<Out*>(image.pixels.data());
  if (!keeps_values) return scale_image(stored, planes, out);
  for (int row = 0; row < layout.height; ++row, out += row_samples)
    interleave(stored.values.data(), layout, layout.at(row, 0, 0), layout.width, planes, out);
}

}  // namespace

PixelRange extremes_of(const StoredImage& stored, std::span<const Plane> planes) {
  double low = INFINITY;
  double high = -INFINITY;
  const PixelLayout& layout = stored.layout;
  with_numbers(stored.values.data(), stored.type, [&](auto load) {
    for (size_t c = 0; c < planes.size(); ++c) {
      if (c > 0 && planes[c].place == planes[0].place) continue;
      for (int row = 0; row < layout.height; ++row) {
        for (int x = 0; x < layout.width; ++x) {
          const double value = load(layout.at(row, x, planes[c].place));
          if (!std::isfinite(value) || value == stored.no_data) continue;
          low = std::min(low, value);
          high = std::max(high, value);
        }
      }
    }
  });
  if (low > high) return {};
  return {low, high > low ? high : low + std::abs(low) + 1};
}

void to_levels(StoredImage& stored, std::span<Plane> planes, Image& image) {
  (image.format.bits == 8 ? fill<uint8_t> : fill<uint16_t>)(stored, planes, image);
}

}  // namespace simclr
