#include "io/image/stored_image.h"

#include <fmt/format.h>

#include <utility>

#include "io/util/limits.h"

namespace simclr {
namespace {

PixelLayout checked_size(int64_t height, int64_t width, int64_t channels) {
  if (height < 1 || width < 1 || channels < 1) throw UnreadableImage("has no pixels");
  if (height > kMaxImageSide || width > kMaxImageSide || height * width > kMaxImagePixels) {
    throw UnreadableImage(fmt::format("is {}x{}, above the limit of {} a side and {} pixels", width,
                                      height, kMaxImageSide, kMaxImagePixels));
  }
  if (channels > kMaxStoredChannels) {
    throw UnreadableImage(
        fmt::format("has {} channels, above the limit of {}", channels, kMaxStoredChannels));
  }
  return {static_cast<int>(height), static_cast<int>(width), static_cast<int>(channels)};
}

}  // namespace

PixelLayout PixelLayout::interleaved(int64_t height, int64_t width, int64_t channels) {
  PixelLayout layout = checked_size(height, width, channels);
  layout.row_stride = width * channels;
  layout.column_stride = channels;
  layout.channel_stride = 1;
  return layout;
}

PixelLayout PixelLayout::planar(int64_t height, int64_t width, int64_t channels) {
  PixelLayout layout = checked_size(height, width, channels);
  layout.row_stride = width;
  layout.column_stride = 1;
  layout.channel_stride = height * width;
  return layout;
}

void StoredImage::allocate() {
  const int64_t bytes = int64_t{layout.height} * layout.width * layout.channels * type.bytes;
  if (bytes > kMaxReadBytes) throw UnreadableImage("is above the limit of 2 GiB of pixels");
  values.resize(bytes);
}

PixelLayout PixelLayout::transposed() const {
  PixelLayout layout = *this;
  std::swap(layout.height, layout.width);
  std::swap(layout.row_stride, layout.column_stride);
  return layout;
}

}  // namespace simclr
