// Images as their format holds them: any type, channel count and order of axes. Each reader gives
// these, and one conversion (conversion.h) makes them RGB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/data/element.h"

namespace simclr {

// The sample (row, column, channel) is element origin + row * row_stride + ..., so a transposition
// or an EXIF rotation is only another layout.
struct PixelLayout {
  int height = 0;
  int width = 0;
  int channels = 0;  // 1 grey, 3 RGB; a second or a fourth is ignored
  int64_t origin = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t channel_stride = 0;

  // Both throw UnreadableImage for a size beyond the limits.
  static PixelLayout interleaved(int64_t height, int64_t width, int64_t channels);
  static PixelLayout planar(int64_t height, int64_t width, int64_t channels);

  PixelLayout transposed() const;
  int colours() const { return channels < 3 ? 1 : 3; }
  int64_t at(int64_t row, int64_t column, int64_t channel) const {
    return origin + row * row_stride + column * column_stride + channel * channel_stride;
  }
  bool operator==(const PixelLayout&) const = default;
};

struct StoredImage {
  std::vector<std::byte> values;  // in this machine's byte order
  ElementType type;
  PixelLayout layout;
  bool full_range = false;  // its format says that its type's whole range is black to white
};

enum class Detail : uint8_t { kHeader, kPixels };

// Any number of threads may read at once.
class StoredImages {
 public:
  virtual ~StoredImages() = default;

  virtual int64_t size() const = 0;
  virtual bool sizes_may_vary() const = 0;

  // With kHeader a JPEG or PNG is not decoded. An UnreadableImage from here gives only the cause.
  virtual void read(int64_t index, Detail detail, StoredImage& image) const = 0;

  virtual std::string where(int64_t index) const = 0;
  virtual std::string name(int64_t /*index*/) const { return {}; }

  // What must be decompressed to reach one image, where that is far more than the image.
  virtual int64_t bytes_a_seek() const { return 0; }
};

using StoredImagesPointer = std::shared_ptr<const StoredImages>;

// One after the other.
StoredImagesPointer concatenate(std::vector<StoredImagesPointer> pieces);

}  // namespace simclr
