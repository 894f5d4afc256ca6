#include "app/compare/thumbnail.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "io/image/decode.h"
#include "io/image/png_writer.h"
#include "io/image/resize.h"

namespace simclr {
namespace {

uint8_t level_of(const Image& image, int64_t sample) {
  if (image.format.bits == 8) return static_cast<uint8_t>(image.pixels[sample]);
  uint16_t deep = 0;
  std::memcpy(&deep, &image.pixels[sample * sizeof deep], sizeof deep);
  return static_cast<uint8_t>((deep + 128) / 257);
}

// In its own proportions, and never larger than it was.
Image shrunk(const Image& image, int most_side) {
  const ImageFormat& format = image.format;
  const double scale = std::min(1.0, 1.0 * most_side / std::max(format.height, format.width));
  const auto scaled = [&](int side) { return std::max<int>(std::lround(side * scale), 1); };
  Image small;
  small.resize(format.with_size(scaled(format.height), scaled(format.width)));
  resize_whole(image, Resize::kSquash, small.format, small.format.width, small.pixels);
  return small;
}

}  // namespace

Picture Picture::from_png(std::string_view png) {
  constexpr double kMostPixels = 1 << 19;
  StoredImage stored;
  decode_image(std::as_bytes(std::span(png)), Detail::kPixels, stored);
  const PixelLayout& layout = stored.layout;
  const Image image{{layout.height, layout.width}, std::move(stored.values)};
  if (layout != PixelLayout::interleaved(layout.height, layout.width, 3) ||
      std::ssize(image.pixels) != image.format.bytes()) {
    throw UnreadableImage("it is not an 8-bit RGB image");
  }
  const double scale = std::sqrt(kMostPixels / layout.height / layout.width);
  const Image small =
      shrunk(image, static_cast<int>(scale * std::max(layout.height, layout.width)));
  const std::span levels(reinterpret_cast<const uint8_t*>(small.pixels.data()),
                         small.pixels.size());
  return {encode_png(levels, small.format.height, small.format.width), small.format.height,
          small.format.width};
}

std::string thumbnail_png(const Image& image, bool is_rgb) {
  constexpr int kSide = 96;
  constexpr int kMosaicSide = 192;
  const int channels = image.format.channels;
  const int squares = is_rgb ? 1 : channels;
  const auto across = static_cast<int>(std::ceil(std::sqrt(squares)));
  const Image small = shrunk(image, squares == 1 ? kSide : kMosaicSide / across);
  const int cell_height = small.format.height + 1;
  const int cell_width = small.format.width + 1;
  const int height = (squares + across - 1) / across * cell_height - 1;
  const int width = across * cell_width - 1;

  std::vector<uint8_t> pixels(int64_t{3} * height * width, 255);
  int64_t sample = 0;
  for (int y = 0; y < small.format.height; ++y) {
    for (int x = 0; x < small.format.width; ++x) {
      for (int c = 0; c < channels; ++c) {
        const int square = is_rgb ? 0 : c;
        const int at =
            (square / across * cell_height + y) * width + square % across * cell_width + x;
        std::fill_n(&pixels[3 * at + (is_rgb ? c : 0)], is_rgb ? 1 : 3, level_of(small, sample++));
      }
    }
  }
  return encode_png(pixels, height, width);
}

}  // namespace simclr
