// An image as its format holds it: any type, channel count and order of axes.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "io/image/element.h"
#include "io/image/image.h"
#include "io/util/input_error.h"

namespace simclr {

// One image is damaged or gone, and the others may well be fine.
class UnreadableImage : public InputError {
 public:
  using InputError::InputError;
};

// The image may be sound, but this build cannot decode it. No other image stands in for it, or a
// run would depend on the build.
class MissingDecoder : public InputError {
 public:
  using InputError::InputError;
};

// Up to this many channels are grey or RGB, and perhaps alpha, unless the user chooses among them.
inline constexpr int kMostColourChannels = 4;

// The sample (row, column, channel) is element origin + row * row_stride + ..., so a transposition
// or an EXIF rotation is only another layout.
struct PixelLayout {
  int height = 0;
  int width = 0;
  int channels = 0;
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
  bool full_range = false;   // its format says that its type's whole range is black to white
  bool has_padding = false;  // its fourth channel is left over from decoding, and means nothing
  bool has_bands = false;    // its format says that its channels are not colours
  bool is_scan = false;      // from DICOM, whose floats stand for whole numbers
  int unscaled_bits = 0;     // of a scan whose values have no unit but their depth
  NeededPart needed;         // this and the next are as in Image
  std::optional<ImageSize> reduced_from;
  std::optional<double> no_data;  // marks the samples that were not measured; it may be NaN

  int channels() const { return has_padding ? 3 : layout.channels; }

  // Sizes `values` for the layout and the type. Throws UnreadableImage beyond the limit.
  void allocate();
};

inline bool is_no_data(double value, const std::optional<double>& mark) {
  return mark && (value == *mark || (std::isnan(value) && std::isnan(*mark)));
}

enum class Detail : uint8_t { kHeader, kPixels };

}  // namespace simclr
