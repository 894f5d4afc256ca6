#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace simclr {

// Of dense [height, width, channels] pixels: uint8_t, or uint16_t whose full range is black to
// white.
struct ImageFormat {
  int height = 0;  // 0, like the width, for a data set of mixed sizes
  int width = 0;
  int bits = 8;
  int channels = 3;

  bool mixed_sizes() const { return height == 0; }
  int64_t samples() const { return int64_t{channels} * height * width; }
  int64_t bytes() const { return samples() * (bits / 8); }
  ImageFormat with_size(int new_height, int new_width) const {
    return {new_height, new_width, bits, channels};
  }
  bool operator==(const ImageFormat&) const = default;
};

// How a whole image is given other proportions: by its centre, by black margins, or by stretching.
enum class Resize : uint8_t { kCrop, kPad, kSquash };
inline constexpr std::array<std::string_view, 3> kResizeNames = {"crop", "pad", "squash"};

struct Crop {
  int top = 0;
  int left = 0;
  int height = 0;
  int width = 0;
};

struct ImageSize {
  int height = 0;
  int width = 0;
};

// What will be looked at of an image.
struct Need {
  Crop part;               // at full scale
  int most_reduction = 1;  // a JPEG's sides may be divided by up to this, at most the part's sides
};

// For an upright image of this size. It may be asked more than once.
using NeededPart = std::function<Need(int height, int width)>;

// One image. Reading into the same object again reuses its memory.
struct Image {
  ImageFormat format;
  std::vector<std::byte> pixels;
  std::optional<int> clipped;      // a channel with values well outside a range that was inferred
  std::vector<std::byte> scratch;  // the reader's
  NeededPart needed;  // if set before reading, the pixels outside that part may be anything
  std::optional<ImageSize> reduced_from;  // if it was decoded at less than its full scale

  void resize(const ImageFormat& new_format) {
    format = new_format;
    pixels.resize(format.bytes());
  }
};

}  // namespace simclr
