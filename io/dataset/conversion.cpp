#include "io/dataset/conversion.h"

#include <utility>

#include "io/dataset/levels.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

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
    to_levels(stored, planes, image);
    image.clipped.reset();
    for (int c = format().channels; c-- > 0;) {
      if (planes[c].fit == Fit::kNotFinite) refuse_not_finite(*stored_, index);
      if (planes[c].fit == Fit::kClipped) image.clipped = c;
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
      std::optional<int> place;
      if (!pixels_.bands.empty()) {
        place = place_of_channel(stored, pixels_.bands[c].channel, pixels_.channels);
      } else if (stored.channels() <= kMostColourChannels) {
        place = stored.layout.colours() == 1 ? 0 : c;
      }
      if (!place) {
        throw UnreadableImage(
            fmt::format("{}: has {} among images that have {}. Replace or remove it.", where(index),
                        counted(stored.channels(), "channel"), pixels_.channels));
      }
      planes.push_back(
          {*place, range_of(stored, pixels_.scale(c), index), !pixels_.scale(c).clips_on_purpose});
    }
    // Colours share their range.
    const size_t together = pixels_.rgb ? 3 : 1;
    for (size_t c = 0; c < planes.size(); c += together) {
      if (!planes[c].range.per_image) continue;
      const std::span group = std::span(planes).subspan(c, together);
      const PixelRange range = extremes_of(stored, group);
      for (Plane& plane : group) plane.range = range;
    }
    return planes;
  }

  PixelRange range_of(const StoredImage& stored, const PixelScale& scale, int64_t index) const {
    if (stored.type == scale.type || scale.range.per_image) return scale.range;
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
