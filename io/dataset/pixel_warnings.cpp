#include "io/dataset/pixel_warnings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

namespace simclr {
namespace {

// Less than one level of 8 bits.
bool is_constant(const PixelRange& seen, const PixelRange& range) {
  if (range.per_image) return seen.width() <= 0;
  return std::min(seen.high, range.high) - std::max(seen.low, range.low) < range.width() / 256;
}

// This and the next three are empty if the images are fine.
std::string what_is_blank(const StoredImages& images, std::span<const PixelStats> all,
                          const PixelSpec& pixels) {
  bool are_zeros = true;
  std::map<int64_t, bool> is_blank;
  for (size_t c = 0; c < all.size(); ++c) {
    are_zeros &= all[c].extremes() == PixelRange{0, 0};
    for (const ImageStats& image : all[c].images) {
      is_blank.try_emplace(image.index, true).first->second &=
          is_constant(image.all, pixels.scale(c).range);
    }
  }
  if (are_zeros) return "all sampled images are zeros. Check that the data was really written";
  std::vector<int64_t> blank;
  for (const auto& [index, is] : is_blank) {
    if (is) blank.push_back(index);
  }
  // A few blank tiles are ordinary, but not at the end, where an interrupted writer leaves them.
  const bool ends_blank =
      blank.size() > 1 && blank.end()[-2] == std::next(is_blank.rbegin())->first;
  if (10 * blank.size() < is_blank.size() && !ends_blank) return {};
  return fmt::format(
      "{} of the {} sampled images are blank, or nearly so in the pixel range, such as {}. Check "
      "that they were written, and on the others' scale",
      blank.size(), is_blank.size(), images.where(blank[0]));
}

std::string which_bands_are_flat(std::span<const PixelStats> all, const PixelSpec& pixels) {
  std::vector<int> constant;
  std::vector<int> faint;
  for (size_t c = 0; c < all.size(); ++c) {
    const Band& band = pixels.bands[c];
    if (is_constant(all[c].extremes(), band.range)) constant.push_back(band.channel);
    if (band.spread < 0.1) faint.push_back(band.channel);
  }
  if (!constant.empty()) {
    return fmt::format(
        "these channels are constant in their pixel range: {}. Check that they were written, or "
        "leave them out with --channels",
        fmt::join(constant, ", "));
  }
  if (faint.empty()) return {};
  return fmt::format(
      "these channels span under a tenth of their pixel range, so they have little contrast: {}. "
      "Set --pixel-range LOW,HIGH,LOW,HIGH,... with a pair for each channel, or --std auto",
      fmt::join(faint, ", "));
}

// Scans of several machines may each have a scale of their own.
std::string how_scans_differ(const PixelStats& stats, const PixelSpec& pixels) {
  if (!stats.has_scans || pixels.range.per_image || pixels.clips_on_purpose) return {};
  constexpr std::string_view kCure = "--pixel-range per-image stretches each on its own";
  if (stats.unscaled_bits.width() > 0) {
    return fmt::format("its scans have {:g} to {:g} bits, so some are far darker than others. {}",
                       stats.unscaled_bits.low, stats.unscaled_bits.high, kCure);
  }
  const int64_t faint = std::ranges::count_if(stats.images, [&](const ImageStats& image) {
    return 8 * image.all.width() < pixels.range.width();
  });
  if (5 * faint < std::ssize(stats.images)) return {};
  return fmt::format("{} of the {} sampled scans span under an eighth of the pixel range. {}",
                     faint, stats.images.size(), kCure);
}

std::string what_is_flat(const PixelStats& stats, const PixelSpec& pixels) {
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

void warn_of_what_is_not_seen(const StoredImages& images, std::span<const PixelStats> all,
                              DatasetSpec& spec) {
  const PixelStats& stats = all[0];
  // The formats of files define the scales of 8 and 16 bits.
  const Storage storage = spec.shards[0].storage;
  const bool are_files = storage == Storage::kImageFiles || storage == Storage::kTarMembers;
  if (stats.other_type && !spec.pixels.range.per_image &&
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
        "alpha plane that holds the picture, give --channels all.",
        images.where(stats.image_with_ignored), stats.channels == 2 ? "second" : "fourth"));
  }
  std::string cause = how_scans_differ(stats, spec.pixels);
  if (cause.empty()) cause = what_is_blank(images, all, spec.pixels);
  if (cause.empty()) {
    cause =
        all.size() == 1 ? what_is_flat(stats, spec.pixels) : which_bands_are_flat(all, spec.pixels);
  }
  if (!cause.empty()) {
    spec.warnings.push_back(fmt::format("{}: {}.", spec.origin, cause));
  }
}

}  // namespace simclr
