#include "io/dataset/pixel_warnings.h"

#include <fmt/format.h>

namespace simclr {
namespace {

// Less than one level of 8 bits.
bool is_constant(const PixelRange& seen, const PixelRange& range) {
  return std::min(seen.high, range.high) - std::max(seen.low, range.low) < range.width() / 256;
}

// Empty if the images are fine.
std::string what_is_constant(const StoredImages& images, const PixelStats& stats,
                             const PixelSpec& pixels) {
  const PixelRange seen = stats.extremes();
  if (seen == PixelRange{0, 0})
    return "all sampled images are zeros. Check that the data was really written";
  std::vector<int64_t> blank;
  for (const ImageStats& image : stats.images) {
    if (is_constant(image.all, pixels.range)) blank.push_back(image.index);
  }
  // A few blank tiles are ordinary, but not at the end, where an interrupted writer leaves them.
  const bool ends_blank = blank.size() > 1 && blank.end()[-2] == stats.images.end()[-2].index;
  if (10 * blank.size() >= stats.images.size() || ends_blank) {
    return fmt::format(
        "{} of the {} sampled images are blank, or nearly so in the pixel range, such as {}. Check "
        "that they "
        "were written, and on the others' scale",
        blank.size(), stats.images.size(), images.where(blank[0]));
  }
  if (pixels.spread < 0.1) {
    return fmt::format(
        "its values span {:.1f}% of the pixel range, {:g} to {:g}, so the images have little "
        "contrast. Set --pixel-range LOW,HIGH",
        100 * pixels.spread, pixels.range.low, pixels.range.high);
  }
  const size_t tenth = stats.values.size() / 10;
  const PixelRange most{stats.values[tenth], stats.values.rbegin()[tenth]};
  if (pixels.origin == RangeOrigin::kSample && pixels.format.bits == 16 && most.width() > 0 &&
      most.width() < pixels.range.width() / 50) {
    return fmt::format(
        "most of its values are {:g} to {:g}, in a pixel range of {:g} to {:g}. If the others are "
        "defects and not objects, set --pixel-range LOW,HIGH",
        most.low, most.high, pixels.range.low, pixels.range.high);
  }
  for (int channel = 0; channel < 3; ++channel) {
    const Extremes& own = stats.colours[channel];
    if (!is_constant(own, pixels.range)) continue;
    return fmt::format(
        "channel {} is constant in the pixel range: its sampled values are {:g} to {:g}. Check "
        "that it was written, and on the others' scale",
        channel, own.low, own.high);
  }
  return {};
}

}  // namespace

void warn_of_what_is_not_seen(const StoredImages& images, const PixelStats& stats,
                              DatasetSpec& spec) {
  // The formats of files define the scales of 8 and 16 bits.
  const Storage storage = spec.shards[0].storage;
  const bool are_files = storage == Storage::kImageFiles || storage == Storage::kTarMembers;
  if (stats.other_type &&
      (!are_files || (stats.other_type != kUint8 && stats.other_type->kind != stats.type.kind)) &&
      (stats.other_type == kUint8 || stats.other_type->kind != stats.type.kind)) {
    spec.warnings.push_back(
        fmt::format("{}: has {} images among {} ones, which may be on another scale. Store them "
                    "all as one type.",
                    spec.origin, stats.other_type->name(), stats.type.name()));
  }
  if (stats.ignored.width() > 0) {
    spec.warnings.push_back(fmt::format(
        "{}: its {} channel is not constant, but is not read. If it is a band, or an "
        "alpha plane that holds the picture, store it as one of three channels.",
        images.where(stats.image_with_ignored), stats.channels == 2 ? "second" : "fourth"));
  }
  if (const std::string cause = what_is_constant(images, stats, spec.pixels); !cause.empty()) {
    spec.warnings.push_back(fmt::format("{}: {}.", spec.origin, cause));
  }
}

}  // namespace simclr
