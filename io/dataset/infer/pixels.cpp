// A data set's pixels: which channels are read, and on which scales.
#include <fmt/ranges.h>

#include "io/dataset/infer/channels.h"
#include "io/dataset/infer/infer.h"
#include "io/dataset/infer/pixel_scale.h"
#include "io/dataset/pixel_warnings.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

// Another data set's scale holds for the same one of the network's channels, if it had as many.
const PixelScale* scale_in(const PixelSpec& other, const PixelSpec& pixels, int channel) {
  if (other.format.channels != pixels.format.channels) return nullptr;
  return pixels.bands.empty() ? &other : &other.scale(channel);
}

void lay_out(const PixelStats& stats, const ChannelChoice& choice, const Packing& packing,
             PixelSpec& pixels) {
  pixels.format = stats.size;
  pixels.type = stats.type;
  pixels.packed = packing.packed;
  pixels.packed_from = packing.from;
  pixels.channels = stats.channels;
  pixels.source_channels = packing.bands.empty() ? stats.channels : packing.source_channels;
  pixels.packed_resize = packing.resize;
  pixels.rgb = choice.rgb;
  for (const int channel : choice.channels) {
    Band band{pixels, channel, packing.source_channel(channel)};
    band.packed_from = packing.range_of(channel);
    pixels.bands.push_back(band);
    pixels.format.channels = static_cast<int>(pixels.bands.size());
  }
}

// What there is to say of all the channels.
struct ScaleReport {
  void add_to(DatasetSpec& spec) const {
    spec.warnings.insert(spec.warnings.end(), warnings.begin(), warnings.end());
    if (!unsuited.empty()) {
      spec.warnings.push_back(fmt::format(
          "{}: these channels do not suit the pixel ranges of the training data, which are used "
          "all the same: {}. Set --pixel-range to choose.",
          spec.origin, fmt::join(unsuited, ", ")));
    }
    if (with_outliers.empty()) return;
    spec.warnings.push_back(fmt::format(
        "A few sampled values of these channels are taken for outliers and clipped: {}. Set "
        "--pixel-range to keep them.",
        fmt::join(with_outliers, ", ")));
  }

  std::vector<std::string> warnings;  // of the first channel that has any
  std::vector<int> with_outliers;
  std::vector<int> unsuited;
  int in_other_units = 0;
};

ScaleReport infer_scales(std::span<const PixelStats> stats, std::span<const PixelRange> given,
                         const TrainingData& training,
                         const std::function<const std::optional<PixelSpec>&()>& training_split,
                         DatasetSpec& spec) {
  PixelSpec& pixels = spec.pixels;
  ScaleReport report;
  for (int c = 0; c < std::max<int>(std::ssize(pixels.bands), 1); ++c) {
    ScaleSources sources{.place = spec.origin, .training_split = [&]() -> const PixelScale* {
                           const std::optional<PixelSpec>& split = training_split();
                           return split ? scale_in(*split, pixels, c) : nullptr;
                         }};
    if (stats.size() > 1) {
      sources.channel = pixels.bands[c].channel;
      sources.place += fmt::format(", channel {}", *sources.channel);
    }
    if (!given.empty()) sources.given = given[c % given.size()];
    if (training.spec && !training.spec->shards.empty())
      sources.trained = scale_in(training.spec->pixels, pixels, c);
    const ScaleFindings inferred =
        infer_scale(stats[c % stats.size()], training, sources,
                    pixels.bands.empty() ? static_cast<PixelScale&>(pixels) : pixels.bands[c]);
    pixels.format.bits = std::max(pixels.format.bits, inferred.bits);
    if (report.warnings.empty()) report.warnings = inferred.warnings;
    if (!sources.channel) continue;
    if (inferred.clips_outliers) report.with_outliers.push_back(*sources.channel);
    if (inferred.is_unsuited) report.unsuited.push_back(*sources.channel);
    report.in_other_units += inferred.has_other_units ? 1 : 0;
  }
  return report;
}

void span_the_bands(PixelSpec& pixels) {
  const auto widen = [](PixelRange& range, const PixelRange& other) {
    range = {std::min(range.low, other.low), std::max(range.high, other.high)};
  };
  static_cast<PixelScale&>(pixels) = pixels.bands[0];
  for (const Band& band : pixels.bands) {
    if (band.range.per_image) continue;
    widen(pixels.range, band.range);
    if (pixels.packed_from && band.packed_from)
      widen(pixels.packed_from->range, band.packed_from->range);
  }
}

}  // namespace

void infer_pixels(const StoredImages& images, const OpenOptions& options,
                  const std::function<std::optional<PixelSpec>()>& training_split,
                  DatasetSpec& spec) {
  PixelSample sample(images, options.policy.not_finite_is_unreadable);
  const PixelStats& headers = sample.headers();
  const Packing packing = headers.full_range ? read_packing(spec, headers.channels) : Packing();
  const ChannelChoice choice = choose_channels(headers, packing, options, spec);
  PixelSpec& pixels = spec.pixels;
  lay_out(headers, choice, packing, pixels);
  const int scales = std::max(static_cast<int>(pixels.bands.size()), 1);
  const std::vector<PixelRange>& given = options.pixel_ranges;
  if (given.size() > 1 && std::ssize(given) != scales) {
    refuse(spec.origin, "--pixel-range has {} ranges, but {}.", given.size(),
           pixels.bands.empty()
               ? "RGB has one unless --channels is given"
               : counted(scales, "channel") + " are read. Give one, or one for each");
  }
  // The rules of the releases that saved no range were for RGB.
  TrainingData training = options.training;
  if (!choice.rgb) training = {.spec = training.spec, .resumed = training.resumed};
  const std::vector<PixelStats> stats = sample.measure(choice, /*one_type=*/training.legacy);

  std::optional<std::optional<PixelSpec>> split;
  const auto once = [&]() -> const std::optional<PixelSpec>& {
    if (!split) split = training_split();
    return *split;
  };
  const PixelSpec unscaled = pixels;
  ScaleReport report = infer_scales(stats, given, training, once, spec);
  if (2 * report.in_other_units >= scales) {
    pixels = unscaled;
    split.emplace();
    report = infer_scales(stats, given, {}, once, spec);
    spec.warnings.push_back(
        spec.origin +
        ": its values are of another type than the training data's, and do not suit its pixel "
        "ranges, so every channel gets a range of its own. Set --pixel-range to choose.");
  }
  report.add_to(spec);
  if (!pixels.bands.empty()) span_the_bands(pixels);
  warn_of_what_is_not_seen(images, stats, spec);
}

}  // namespace simclr
