#include "io/dataset/conversion.h"

#include <cmath>
#include <limits>
#include <utility>

#include "io/util/refuse.h"

namespace simclr {
namespace {

// Writes dense RGB, where sample(i) is the value of stored element i. The layout is a copy because
// byte stores could alias a reference, and every stride would be loaded again for each pixel.
template <typename Out, typename Sample>
void gather(const PixelLayout layout, Out* out, Sample sample) {
  for (int row = 0; row < layout.height; ++row) {
    int64_t at = layout.at(row, 0, 0);
    if (layout.colours() == 1) {
      for (int x = 0; x < layout.width; ++x, at += layout.column_stride, out += 3) {
        out[0] = out[1] = out[2] = static_cast<Out>(sample(at));
      }
    } else {
      for (int x = 0; x < layout.width; ++x, at += layout.column_stride, out += 3) {
        out[0] = static_cast<Out>(sample(at));
        out[1] = static_cast<Out>(sample(at + layout.channel_stride));
        out[2] = static_cast<Out>(sample(at + 2 * layout.channel_stride));
      }
    }
  }
}

enum class Fit : uint8_t { kInside, kClipped, kNotFinite };

template <typename Out>
Fit convert(StoredImage& stored, const PixelRange& range, Image& image) {
  constexpr double kWhite = std::numeric_limits<Out>::max();
  const PixelLayout& layout = stored.layout;
  const bool same_values = stored.type == ElementType{.bytes = sizeof(Out)} &&
                           range == PixelRange{0, kWhite} && stored.no_data.value_or(0) == 0;
  if (same_values && layout == PixelLayout::interleaved(layout.height, layout.width, 3)) {
    std::swap(image.pixels, stored.values);
    image.resize(image.format);
    return Fit::kInside;
  }
  image.resize(image.format);
  Out* out = reinterpret_cast<Out*>(image.pixels.data());
  if (same_values) {
    const Out* values = reinterpret_cast<const Out*>(stored.values.data());
    gather(layout, out, [values](int64_t at) { return values[at]; });
    return Fit::kInside;
  }
  Fit fit = Fit::kInside;
  const double scale = kWhite / (range.high - range.low);
  with_numbers(stored.values.data(), stored.type, [&](auto load) {
    gather(layout, out, [&fit, load, scale, low = range.low, mark = stored.no_data](int64_t at) {
      if (is_no_data(load(at), mark)) return 0.0;
      const double level = (load(at) - low) * scale;
      if (level >= 0 && level <= kWhite) return level + 0.5;
      if (!std::isfinite(load(at))) fit = Fit::kNotFinite;
      if (level < -0.1 * kWhite || level > 1.1 * kWhite) fit = std::max(fit, Fit::kClipped);
      return level > 0 ? kWhite : 0.0;
    });
  });
  return fit;
}

class ConvertedImages : public ImageSource {
 public:
  ConvertedImages(StoredImagesPointer stored, const PixelSpec& pixels)
      : ImageSource(stored->size(), pixels.format, stored->sizes_may_vary()),
        stored_(std::move(stored)),
        pixels_(pixels) {}

  void read(int64_t index, Image& image) const override {
    StoredImage stored{.values = std::move(image.scratch)};
    // Whether an image is reported as clipped must not depend on the part.
    if (pixels_.type == kUint8 && pixels_.range == PixelRange{0, 255}) stored.needed = image.needed;
    read_stored(*stored_, index, Detail::kPixels, stored);
    image.format = {stored.layout.height, stored.layout.width, format().bits};
    image.reduced_from = stored.reduced_from;
    const PixelRange range = range_of(stored, index);
    const Fit fit = format().bits == 8 ? convert<uint8_t>(stored, range, image)
                                       : convert<uint16_t>(stored, range, image);
    if (fit == Fit::kNotFinite) refuse_not_finite(*stored_, index);
    image.clipped = fit == Fit::kClipped && !pixels_.clips_on_purpose;
    image.scratch = std::move(stored.values);
  }

  std::string name(int64_t index) const override { return stored_->name(index); }
  std::string where(int64_t index) const override { return stored_->where(index); }

 private:
  PixelRange range_of(const StoredImage& stored, int64_t index) const {
    if (stored.type == pixels_.type) return pixels_.range;
    for (const auto& [type, range] : pixels_.others) {
      if (stored.type == type) return range;
    }
    if (stored.type.kind == pixels_.type.kind) return pixels_.range;
    refuse(where(index), "is {} among images that are {}. Store them all as one type.",
           stored.type.name(), pixels_.type.name());
  }

  StoredImagesPointer stored_;
  PixelSpec pixels_;
};

}  // namespace

std::shared_ptr<const ImageSource> convert_to_rgb(StoredImagesPointer stored,
                                                  const PixelSpec& pixels) {
  return std::make_shared<ConvertedImages>(std::move(stored), pixels);
}

}  // namespace simclr
