#include <algorithm>
#include <array>
#include <cmath>

#include "tests/reference/reference.h"

namespace simclr::reference {
namespace {

using Pixel = std::array<double, 3>;
using Image = std::vector<Pixel>;

double gray(const Pixel& p) { return 0.2989 * p[0] + 0.587 * p[1] + 0.114 * p[2]; }

double triangle(int output, int source, int source_size, int output_size) {
  const double scale = static_cast<double>(source_size) / output_size;
  const double distance = std::abs(source + 0.5 - scale * (output + 0.5));
  return std::max(0.0, 1 - distance / std::max(scale, 1.0));
}

Image resized_crop(Shape shape, const Values& images, const AugmentParams& aug, int size) {
  Image out(size * size);
  for (int i = 0; i < size * size; ++i) {
    const int row = aug.vertical_flip ? size - 1 - i / size : i / size;
    const int column = aug.flip ? size - 1 - i % size : i % size;
    double total = 0;
    for (int y = 0; y < aug.height; ++y) {
      const double row_weight = triangle(row, y, aug.height, size);
      for (int x = 0; row_weight > 0 && x < aug.width; ++x) {
        const double weight = row_weight * triangle(column, x, aug.width, size);
        const size_t pixel = (aug.image * shape.h + aug.top + y) * shape.w + aug.left + x;
        for (int c = 0; c < 3; ++c) out[i][c] += weight * images[pixel * 3 + c];
        total += weight;
      }
    }
    for (double& value : out[i]) value /= total;
  }
  return out;
}

Pixel turn_hue(const Pixel& pixel, double turns) {
  const auto [r, g, b] = pixel;
  const double value = std::max({r, g, b});
  const double chroma = value - std::min({r, g, b});
  if (chroma == 0) return pixel;
  double hue = (r - g) / chroma + 4;
  if (value == g) hue = (b - r) / chroma + 2;
  if (value == r) hue = (g - b) / chroma;
  hue = std::fmod(hue + 6 * turns + 12, 6);
  const double low = value - chroma;
  const double rising = low + chroma * (hue - std::floor(hue));
  const double falling = value + low - rising;
  const Pixel sectors[] = {{value, rising, low},  {falling, value, low}, {low, value, rising},
                           {low, falling, value}, {rising, low, value},  {value, low, falling}};
  return sectors[static_cast<int>(hue)];
}

void jitter(Image& image, const AugmentParams& aug, JitterStep step) {
  double mean = 0;
  for (const Pixel& pixel : image) mean += gray(pixel) / image.size();
  for (Pixel& pixel : image) {
    const auto mix = [&](double other, double factor) {
      for (double& value : pixel) value = std::clamp(other + factor * (value - other), 0.0, 1.0);
    };
    if (step == JitterStep::kBrightness) mix(0, aug.brightness);
    if (step == JitterStep::kContrast) mix(mean, aug.contrast);
    if (step == JitterStep::kSaturation) mix(gray(pixel), aug.saturation);
    if (step == JitterStep::kHue) pixel = turn_hue(pixel, aug.hue);
  }
}

Image blurred(const Image& image, int size, int radius, double sigma) {
  const auto mirror = [&](int i) { return size - 1 - std::abs(size - 1 - std::abs(i)); };
  Image out(image.size());
  for (int i = 0; i < size * size; ++i) {
    double total = 0;
    for (int y = -radius; y <= radius; ++y) {
      for (int x = -radius; x <= radius; ++x) {
        const double weight = std::exp(-(x * x + y * y) / (2 * sigma * sigma));
        const Pixel& pixel = image[mirror(i / size + y) * size + mirror(i % size + x)];
        for (int c = 0; c < 3; ++c) out[i][c] += weight * pixel[c];
        total += weight;
      }
    }
    for (double& value : out[i]) value /= total;
  }
  return out;
}

}  // namespace

Values view(Shape shape, const Values& images, const AugmentParams& aug, int size, int blur_size) {
  Image image = resized_crop(shape, images, aug, size);
  if (aug.jitter) {
    for (const JitterStep step : aug.order) jitter(image, aug, step);
  }
  if (aug.gray) {
    for (Pixel& pixel : image) pixel.fill(gray(pixel));
  }
  if (aug.blur_sigma > 0) image = blurred(image, size, blur_size / 2, aug.blur_sigma);
  Values out;
  for (const Pixel& pixel : image) out.insert(out.end(), pixel.begin(), pixel.end());
  return out;
}

}  // namespace simclr::reference
