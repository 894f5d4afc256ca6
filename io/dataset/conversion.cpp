#include "io/dataset/conversion.h"

#include <cmath>
#include <limits>
#include <utility>

#include "io/util/refuse.h"
#include "io/util/text.h"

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
bool keeps_values(const StoredImage& stored, const PixelRange& range) {
  return stored.type == ElementType{.bytes = sizeof(Out)} &&
         range == PixelRange{0, std::numeric_limits<Out>::max()} && stored.no_data.value_or(0) == 0;
}

// Calls use(sample), where sample(i) is the level of stored element i, and returns how those that
// it was asked for fit the range.
template <typename Out, typename Use>
Fit with_levels(const StoredImage& stored, const PixelRange& range, const Use& use) {
  constexpr double kWhite = std::numeric_limits<Out>::max();
  if (keeps_values<Out>(stored, range)) {
    const Out* values = reinterpret_cast<const Out*>(stored.values.data());
    use([values](int64_t at) { return values[at]; });
    return Fit::kInside;
  }
  Fit fit = Fit::kInside;
  const double scale = kWhite / (range.high - range.low);
  with_numbers(stored.values.data(), stored.type, [&](auto load) {
    use([&fit, load, scale, low = range.low, mark = stored.no_data](int64_t at) {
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

// One of the network's channels, in one image.
struct Plane {
  int place;
  PixelRange range;
  Fit fit = Fit::kInside;
};

// A few rows of every channel at a time, so that interleaved pixels stay in the cache.
template <typename Out>
void convert_planes(const StoredImage& stored, std::span<Plane> planes, Out* out) {
  constexpr int kSamplesAtOnce = 1 << 14;
  const int count = static_cast<int>(planes.size());
  const int height = stored.layout.height;
  const int rows = std::max(kSamplesAtOnce / stored.layout.width / count, 1);
  for (int top = 0; top < height; top += rows) {
    for (int c = 0; c < count; ++c) {
      const Fit fit = with_levels<Out>(stored, planes[c].range, [&](auto sample) {
        const PixelLayout layout = stored.layout;
        Out* to = out + int64_t{top} * layout.width * count + c;
        for (int row = top; row < std::min(top + rows, height); ++row) {
          int64_t at = layout.at(row, 0, planes[c].place);
          for (int x = 0; x < layout.width; ++x, at += layout.column_stride, to += count)
            *to = static_cast<Out>(sample(at));
        }
      });
      planes[c].fit = std::max(planes[c].fit, fit);
    }
  }
}

// With `as_rgb`, the planes are the colours of one range.
template <typename Out>
void convert(StoredImage& stored, std::span<Plane> planes, bool as_rgb, Image& image) {
  const PixelLayout& layout = stored.layout;
  PixelLayout dense = PixelLayout::interleaved(layout.height, layout.width, std::ssize(planes));
  dense.origin = layout.origin;  // an uncompressed TIFF's pixels follow its header
  bool is_ready = layout == dense;
  for (int c = 0; c < std::ssize(planes); ++c)
    is_ready &= planes[c].place == c && keeps_values<Out>(stored, planes[c].range);
  if (is_ready) {
    std::swap(image.pixels, stored.values);
    image.pixels.erase(image.pixels.begin(), image.pixels.begin() + layout.origin * sizeof(Out));
  }
  image.resize(image.format);
  if (is_ready) return;
  Out* out = reinterpret_cast<Out*>(image.pixels.data());
  if (!as_rgb) return convert_planes(stored, planes, out);
  planes[0].fit =
      with_levels<Out>(stored, planes[0].range, [&](auto sample) { gather(layout, out, sample); });
}

class ConvertedImages : public ImageSource {
 public:
  ConvertedImages(StoredImagesPointer stored, const PixelSpec& pixels)
      : ImageSource(stored->size(), pixels.format, stored->sizes_may_vary()),
        stored_(std::move(stored)),
        pixels_(pixels) {
    for (int c = 0; c < format().channels; ++c)
      may_clip_ |= pixels.type != kUint8 || pixels.scale(c).range != PixelRange{0, 255};
  }

  void read(int64_t index, Image& image) const override {
    StoredImage stored{.values = std::move(image.scratch)};
    // Whether an image is reported as clipped must not depend on the part.
    if (!may_clip_) stored.needed = image.needed;
    read_stored(*stored_, index, Detail::kPixels, stored);
    std::vector<Plane> planes = planes_of(stored, index);
    image.format = format().with_size(stored.layout.height, stored.layout.width);
    image.reduced_from = stored.reduced_from;
    (format().bits == 8 ? convert<uint8_t> : convert<uint16_t>)(stored, planes,
                                                                pixels_.bands.empty(), image);
    image.clipped.reset();
    for (int c = format().channels; c-- > 0;) {
      if (planes[c].fit == Fit::kNotFinite) refuse_not_finite(*stored_, index);
      if (planes[c].fit == Fit::kClipped && !pixels_.scale(c).clips_on_purpose) image.clipped = c;
    }
    image.scratch = std::move(stored.values);
  }

  std::string name(int64_t index) const override { return stored_->name(index); }
  std::string where(int64_t index) const override { return stored_->where(index); }

 private:
  std::vector<Plane> planes_of(const StoredImage& stored, int64_t index) const {
    std::vector<Plane> planes;
    planes.reserve(format().channels);
    for (int c = 0; c < format().channels; ++c) {
      const std::optional<int> place =
          pixels_.bands.empty()
              ? place_of_channel(stored, c, 3)
              : place_of_channel(stored, pixels_.bands[c].channel, pixels_.channels);
      if (!place) {
        throw UnreadableImage(
            fmt::format("{}: has {} among images that have {}. Replace or remove it.", where(index),
                        counted(stored.channels(), "channel"), pixels_.channels));
      }
      planes.push_back({*place, range_of(stored, pixels_.scale(c), index)});
    }
    return planes;
  }

  PixelRange range_of(const StoredImage& stored, const PixelScale& scale, int64_t index) const {
    if (stored.type == scale.type) return scale.range;
    for (const auto& [type, range] : scale.others) {
      if (stored.type == type) return range;
    }
    if (stored.type.kind == scale.type.kind) return scale.range;
    refuse(where(index), "is {} among images that are {}. Store them all as one type.",
           stored.type.name(), scale.type.name());
  }

  StoredImagesPointer stored_;
  PixelSpec pixels_;
  bool may_clip_ = false;
};

}  // namespace

std::shared_ptr<const ImageSource> convert_images(StoredImagesPointer stored,
                                                  const PixelSpec& pixels) {
  return std::make_shared<ConvertedImages>(std::move(stored), pixels);
}

}  // namespace simclr
