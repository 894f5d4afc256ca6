// One view a task. It is made as one plane of floats per channel in the thread's own memory, where
// every step is a loop that the compiler vectorises for each instruction set.
#include <limits>

#include "kernels/cpu/workers.h"
#include "kernels/math/colour.h"
#include "kernels/math/resample.h"
#include "kernels/math/solarize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/augment.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

// Writes `size` resized pixels into each plane, from one row of interleaved channels. Tap t of
// output x has weights[t * size + x] and reads pixel firsts[x] + t.
template <class Count>
void resize_row(const float* row, Count channels, const float* weights, const int32_t* firsts,
                int taps, int size, float* planes) {
  for (int c = 0; c < channels; ++c) {
    float* out = planes + c * size * size;
    std::fill_n(out, size, 0.0F);
    for (int t = 0; t < taps; ++t) {
      const float* in = row + channels * t + c;
#pragma omp simd
      for (int x = 0; x < size; ++x) out[x] += weights[t * size + x] * in[channels * firsts[x]];
    }
  }
}

// Down the columns first, where the crop's rows are contiguous, then along the row.
template <class Pixel, class Count>
void resized_crop(const Tensor& images, Count channels, const AugmentParams& aug, int size,
                  float* planes, float* spare) {
  const Shape shape = images.shape;
  const int taps = std::min(aug.width, aug.width <= size ? 2 : 2 * aug.width / size + 2);
  float* row = spare;
  float* weights = row + channels * aug.width;
  auto* firsts = reinterpret_cast<int32_t*>(weights + taps * size);
  for (int x = 0; x < size; ++x) {
    const ResizeWindow window = resize_window(aug.flip ? size - 1 - x : x, aug.width, size);
    firsts[x] = std::min(window.first, aug.width - taps);
    float total = 0;
    for (int t = 0; t < taps; ++t) total += weights[t * size + x] = window.weight(firsts[x] + t);
    for (int t = 0; t < taps; ++t) weights[t * size + x] /= total;
  }
  const Pixel* crop = images.as<Pixel>() +
                      ((int64_t{aug.image} * shape.h + aug.top) * shape.w + aug.left) * channels;
  for (int y = 0; y < size; ++y) {
    const ResizeWindow window =
        resize_window(aug.vertical_flip ? size - 1 - y : y, aug.height, size);
    float total = 0;
    for (int source = window.first; source < window.last; ++source) total += window.weight(source);
    const int count = channels * aug.width;
    std::fill_n(row, count, 0.0F);
    for (int source = window.first; source < window.last; ++source) {
      const float weight = window.weight(source) / (total * std::numeric_limits<Pixel>::max());
      const Pixel* in = crop + int64_t{source} * shape.w * channels;
#pragma omp simd
      for (int i = 0; i < count; ++i) row[i] += weight * static_cast<float>(in[i]);
    }
    resize_row(row, channels, weights, firsts, taps, size, planes + y * size);
  }
}

// Each plane is copied into a black border, which holds every pixel that rotated_from() names.
void rotate(float* planes, int channels, int size, Rotation rotation, float* spare) {
  const int area = size * size;
  const int pitch = size + 3;
  auto* corners = reinterpret_cast<int32_t*>(spare);
  float* downs = spare + area;
  float* acrosses = downs + area;
  float* upright = acrosses + area;
  for (int y = 0; y < size; ++y) {
    for (int x = 0; x < size; ++x) {
      const auto [down, across] = rotated_from(rotation, y, x, size);
      corners[y * size + x] = (down.first + 1) * pitch + across.first + 1;
      downs[y * size + x] = down.share;
      acrosses[y * size + x] = across.share;
    }
  }
  std::fill_n(upright, pitch * pitch, 0.0F);
  for (float* plane = planes; plane < planes + channels * area; plane += area) {
    for (int y = 0; y < size; ++y)
      std::copy_n(plane + y * size, size, upright + (y + 1) * pitch + 1);
#pragma omp simd
    for (int i = 0; i < area; ++i) {
      const int at = corners[i];
      const float right = acrosses[i];
      const float upper = (1 - right) * upright[at] + right * upright[at + 1];
      const float lower = (1 - right) * upright[at + pitch] + right * upright[at + pitch + 1];
      plane[i] = (1 - downs[i]) * upper + downs[i] * lower;
    }
  }
}

enum class Recolour { kBlend, kSaturate, kTurn, kGray };

template <Recolour kHow>
void recolour(float* planes, int area, float amount = 0, float other = 0) {
  float* r = planes;
  float* g = r + area;
  float* b = g + area;
  for (int i = 0; i < area; ++i) {
    Rgb p{r[i], g[i], b[i]};
    if constexpr (kHow == Recolour::kBlend) p = blend(p, other, amount);
    if constexpr (kHow == Recolour::kSaturate) p = blend(p, gray_of(p), amount);
    if constexpr (kHow == Recolour::kTurn) p = shift_hue(p, amount);
    if constexpr (kHow == Recolour::kGray) p = {gray_of(p), gray_of(p), gray_of(p)};
    r[i] = p.r;
    g[i] = p.g;
    b[i] = p.b;
  }
}

float mean_gray(const float* planes, int area) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < area; ++i)
    sum += gray_of({planes[i], planes[area + i], planes[2 * area + i]});
  return static_cast<float>(sum / area);
}

void jitter(float* planes, int area, const AugmentParams& aug) {
  for (const JitterStep step : aug.order) {
    if (step == JitterStep::kBrightness) recolour<Recolour::kBlend>(planes, area, aug.brightness);
    if (step == JitterStep::kContrast)
      recolour<Recolour::kBlend>(planes, area, aug.contrast, mean_gray(planes, area));
    if (step == JitterStep::kSaturation)
      recolour<Recolour::kSaturate>(planes, area, aug.saturation);
    if (step == JitterStep::kHue) recolour<Recolour::kTurn>(planes, area, aug.hue);
  }
}

void jitter_channel(float* plane, int area, ChannelJitter factors, bool brightness_is_first) {
  const auto blend_all = [&](float other, float factor) {
#pragma omp simd
    for (int i = 0; i < area; ++i) plane[i] = blend(plane[i], other, factor);
  };
  if (brightness_is_first) blend_all(0, factors.brightness);
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < area; ++i) sum += plane[i];
  blend_all(static_cast<float>(sum / area), factors.contrast);
  if (!brightness_is_first) blend_all(0, factors.brightness);
}

HWY_INLINE void add_scaled(float* out, const float* in, float weight, int count) {
#pragma omp simd
  for (int i = 0; i < count; ++i) out[i] += weight * in[i];
}

void blur(float* planes, int channels, int size, int radius, float sigma, float* spare) {
  // Taps further out weigh under 1e-10.
  radius = std::min(radius, static_cast<int>(7 * sigma));
  float* weights = spare + radius;
  float* row = weights + 2 * radius + 1;  // with `radius` places before it and after it
  float* blurred = row + size + radius;
  float total = 0;
  for (int i = -radius; i <= radius; ++i) total += weights[i] = blur_weight(i, sigma);
  for (int i = -radius; i <= radius; ++i) weights[i] /= total;
  for (float* plane = planes; plane < planes + channels * size * size; plane += size * size) {
    std::fill_n(blurred, size * size, 0.0F);
    for (int y = 0; y < size; ++y) {
      std::fill_n(row, size, 0.0F);
      for (int i = -radius; i <= radius; ++i)
        add_scaled(row, plane + reflect(y + i, size) * size, weights[i], size);
      for (int i = 1; i <= radius; ++i) {
        row[-i] = row[i];
        row[size - 1 + i] = row[size - 1 - i];
      }
      for (int i = -radius; i <= radius; ++i)
        add_scaled(blurred + y * size, row + i, weights[i], size);
    }
    std::copy_n(blurred, size * size, plane);
  }
}

void solarize(float* values, int count) {
#pragma omp simd
  for (int i = 0; i < count; ++i) values[i] = solarized(values[i]);
}

// `channels` is a number, or a constant that gives RGB loops of its own.
template <class Count>
void make_view_of(const Augment& op, Count channels, int64_t view, float* planes) {
  const int padded = op.views.shape.c;
  const AugmentParams& aug = op.params[view];
  const int size = op.views.shape.h;
  const int area = size * size;
  float* spare = planes + channels * area;
  if (op.images.type == DType::kU8) {
    resized_crop<uint8_t>(op.images, channels, aug, size, planes, spare);
  } else {
    resized_crop<uint16_t>(op.images, channels, aug, size, planes, spare);
  }
  if (op.kind.rotates) rotate(planes, channels, size, aug.rotation, spare);
  if (op.kind.rgb) {
    if (aug.jitter) jitter(planes, area, aug);
    if (aug.gray) recolour<Recolour::kGray>(planes, area);
  } else if (aug.jitter) {
    for (int c = 0; c < channels; ++c)
      jitter_channel(planes + c * area, area, aug.channels[c], aug.brightness_is_first());
  }
  if (aug.blur_sigma > 0) blur(planes, channels, size, op.blur_size / 2, aug.blur_sigma, spare);
  if (aug.solarize) solarize(planes, channels * area);

  const std::array<float, kMaxChannels> mean = op.mean;
  std::array<float, kMaxChannels> scale{};
  for (int c = 0; c < channels; ++c) scale[c] = 1 / op.stddev[c];
  for (int y = 0; y < size; ++y, planes += size) {
    const auto normalized = [&](int c, int x) {
      return (planes[c * area + x] - mean[c]) * scale[c];
    };
    if (channels == 3) {
#pragma omp simd
      for (int x = 0; x < size; ++x) {
        spare[kViewChannels * x] = normalized(0, x);
        spare[kViewChannels * x + 1] = normalized(1, x);
        spare[kViewChannels * x + 2] = normalized(2, x);
        spare[kViewChannels * x + 3] = 0;
      }
    } else {
      std::fill_n(spare, padded * size, 0.0F);
      for (int c = 0; c < channels; ++c) {
        for (int x = 0; x < size; ++x) spare[padded * x + c] = normalized(c, x);
      }
    }
    narrow({spare, spare + padded * size}, op.views, (view * size + y) * size * padded);
  }
}

void make_view(const Augment& op, int64_t view, float* planes) {
  if (op.images.shape.c != 3) return make_view_of(op, op.images.shape.c, view, planes);
  make_view_of(op, std::integral_constant<int, 3>(), view, planes);
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(make_view);

void prepare(Workers& workers, const Augment& op) {
  const Shape images = op.images.shape;
  const Shape views = op.views.shape;
  const size_t size = views.h;
  const size_t resizing = (images.c + 2) * images.w + 3 * size;
  const size_t blurring = size * size + 5 * size;
  const size_t rotating = op.kind.rotates ? 3 * size * size + (size + 3) * (size + 3) : 0;
  workers.reserve(
      0, images.c * size * size + std::max({resizing, rotating, blurring, views.c * size}));
}

void run(Workers& workers, const Augment& op) {
  workers.for_each(op.views.shape.n, [&](int64_t view, float* scratch) {
    HWY_DYNAMIC_DISPATCH(make_view)(op, view, scratch);
  });
}

}  // namespace simclr::cpu
#endif
