#include <algorithm>
#include <cmath>
#include <complex>

#include "tests/reference/reference.h"

namespace simclr::reference {
namespace {

using Pixel = std::vector<double>;
using Image = std::vector<Pixel>;

double gray(const Pixel& p) { return 0.2989 * p[0] + 0.587 * p[1] + 0.114 * p[2]; }

double triangle(int output, int source, int source_size, int output_size) {
  const double scale = static_cast<double>(source_size) / output_size;
  const double distance = std::abs(source + 0.5 - scale * (output + 0.5));
  return std::max(0.0, 1 - distance / std::max(scale, 1.0));
}

Image resized_crop(Shape shape, const Values& images, const AugmentParams& aug, int size) {
  Image out(size * size, Pixel(shape.c));
  for (int i = 0; i < size * size; ++i) {
    const int row = aug.vertical_flip ? size - 1 - i / size : i / size;
    const int column = aug.flip ? size - 1 - i % size : i % size;
    double total = 0;
    for (int y = 0; y < aug.height; ++y) {
      const double row_weight = triangle(row, y, aug.height, size);
      for (int x = 0; row_weight > 0 && x < aug.width; ++x) {
        const double weight = row_weight * triangle(column, x, aug.width, size);
        const size_t pixel = (aug.image * shape.h + aug.top + y) * shape.w + aug.left + x;
        for (int c = 0; c < shape.c; ++c) out[i][c] += weight * images[pixel * shape.c + c];
        total += weight;
      }
    }
    for (double& value : out[i]) value /= total;
  }
  return out;
}

// Each pixel comes from where the opposite turn takes it. With y upward, that is a product of
// complex numbers.
Image rotated(const Image& image, int size, Rotation rotation) {
  const double centre = (size - 1) / 2.0;
  Image out(image.size(), Pixel(image[0].size()));
  for (int i = 0; i < size * size; ++i) {
    const int row = i / size;
    const std::complex<double> from = std::complex(i % size - centre, centre - row) *
                                      std::complex<double>(rotation.cosine, -rotation.sine);
    const double x = centre + from.real();
    const double y = centre - from.imag();
    for (int r = std::max<int>(std::floor(y), 0); r < std::min<double>(y + 1, size); ++r) {
      for (int k = std::max<int>(std::floor(x), 0); k < std::min<double>(x + 1, size); ++k) {
        const double weight = (1 - std::abs(y - r)) * (1 - std::abs(x - k));
        for (size_t c = 0; c < out[i].size(); ++c) out[i][c] += weight * image[r * size + k][c];
      }
    }
  }
  return out;
}

Pixel turn_hue(const Pixel& pixel, double turns) {
  const double r = pixel[0];
  const double g = pixel[1];
  const double b = pixel[2];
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

void jitter_channels(Image& image, const AugmentParams& aug, JitterStep step) {
  if (step != JitterStep::kBrightness && step != JitterStep::kContrast) return;
  for (size_t c = 0; c < image[0].size(); ++c) {
    double other = 0;
    double factor = aug.channels[c].brightness;
    if (step == JitterStep::kContrast) {
      for (const Pixel& pixel : image) other += pixel[c] / image.size();
      factor = aug.channels[c].contrast;
    }
    for (Pixel& pixel : image) pixel[c] = std::clamp(other + factor * (pixel[c] - other), 0.0, 1.0);
  }
}

Image blurred(const Image& image, int size, int radius, double sigma) {
  const auto mirror = [&](int i) { return size - 1 - std::abs(size - 1 - std::abs(i)); };
  Image out(image.size(), Pixel(image[0].size()));
  for (int i = 0; i < size * size; ++i) {
    double total = 0;
    for (int y = -radius; y <= radius; ++y) {
      for (int x = -radius; x <= radius; ++x) {
        const double weight = std::exp(-(x * x + y * y) / (2 * sigma * sigma));
        const Pixel& pixel = image[mirror(i / size + y) * size + mirror(i % size + x)];
        for (size_t c = 0; c < pixel.size(); ++c) out[i][c] += weight * pixel[c];
        total += weight;
      }
    }
    for (double& value : out[i]) value /= total;
  }
  return out;
}

}  // namespace

Values view(Shape shape, const Values& images, const AugmentParams& aug, int size, int blur_size,
            bool rgb) {
  Image image = rotated(resized_crop(shape, images, aug, size), size, aug.rotation);
  if (aug.jitter) {
    for (const JitterStep step : aug.order) (rgb ? jitter : jitter_channels)(image, aug, step);
  }
  if (rgb && aug.gray) {
    for (Pixel& pixel : image) pixel.assign(3, gray(pixel));
  }
  if (aug.blur_sigma > 0) image = blurred(image, size, blur_size / 2, aug.blur_sigma);
  Values out;
  for (const Pixel& pixel : image) out.insert(out.end(), pixel.begin(), pixel.end());
  for (double& value : out) value = aug.solarize ? std::min(value, 1 - value) : value;
  return out;
}

}  // namespace simclr::reference
