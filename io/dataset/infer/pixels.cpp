// Whose range the pixels get: the user's, the training data's, the format's or the sample's.
#include <fmt/ranges.h>

#include "io/dataset/infer/channels.h"
#include "io/dataset/infer/infer.h"
#include "io/dataset/infer/pixel_range.h"
#include "io/dataset/pixel_warnings.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

std::string describe(const ElementType& type, const PixelRange& range) {
  return fmt::format("{} from {:g} to {:g}", type.name(), range.low, range.high);
}

// What decides the scale of RGB, or of one channel.
struct ScaleSources {
  std::string place;           // for messages
  std::optional<int> channel;  // if it is one of several that have a range each
  std::optional<PixelRange> given;
  const PixelScale* trained = nullptr;
  std::function<const PixelScale*()> training_split;
};

class ScaleInference {
 public:
  // `scale` comes with its type and its packing.
  ScaleInference(const PixelStats& stats, const TrainingData& training, ScaleSources sources,
                 PixelScale& scale)
      : stats_(stats),
        training_(training),
        sources_(std::move(sources)),
        pixels_(scale),
        bulk_(stats) {
    const PixelScale* trained = sources_.trained;
    const std::optional<PixelRange> own = own_range();
    // A range that was given for the training data is in the units from before any packing.
    const auto theirs = trained != nullptr ? trained->unpacked_range() : std::nullopt;
    const bool given_unpacked = pixels_.packed_from && theirs && theirs->range == sources_.given;
    if (sources_.given && !given_unpacked) {
      set(*sources_.given, RangeOrigin::kGiven);
      pixels_.clips_on_purpose = true;
    } else if (trained != nullptr) {
      inherit(*trained, training.resumed ? RangeOrigin::kRun : RangeOrigin::kTrainingData, own);
    } else if (training.legacy_range && !pixels_.packed &&
               (training.resumed || stats_.type != kUint8 || training.legacy_range->high <= 255)) {
      set(*training.legacy_range,
          training.resumed ? RangeOrigin::kRun : RangeOrigin::kTrainingData);
      pixels_.clips_on_purpose = true;
    } else if (!stats_.full_range && !(stats_.type == kUint8 && own == whole_range()) &&
               !training.legacy_rules) {
      if (const PixelScale* split = sources_.training_split())
        inherit(*split, RangeOrigin::kTrainingSplit, own);
    }
    if (!decided_) adopt(own);
    if (pixels_.origin != RangeOrigin::kRun || trained == nullptr) settle_depth();
  }

  int bits = 8;
  bool clips_outliers = false;
  std::vector<std::string> warnings;

 private:
  void warn(std::string text) { warnings.push_back(std::move(text)); }

  PixelRange whole_range() const { return {0, stats_.type == kUint8 ? 255.0 : 65535.0}; }

  std::optional<PixelRange> own_range() const {
    if (stats_.full_range) return whole_range();
    return training_.legacy ? legacy_range(stats_) : infer_range(stats_);
  }

  void set(const PixelRange& range, RangeOrigin origin) {
    decided_ = true;
    pixels_.range = range;
    pixels_.origin = origin;
    pixels_.spread =
        std::max(0.0, std::min(range.high, bulk_.high) - std::max(range.low, bulk_.low)) /
        range.width();
    pixels_.inside =
        stats_.share_within({range.low - range.width() / 100, range.high + range.width() / 100});
  }

  void adopt(const std::optional<PixelRange>& own) {
    const PixelRange seen = stats_.extremes();
    if (!own) {
      refuse(sources_.place,
             "the sampled values, {:g} to {:g}, say nothing of their range. Set --pixel-range "
             "LOW,HIGH.",
             seen.low, seen.high);
    }
    set(*own, stats_.full_range ? RangeOrigin::kFormat : RangeOrigin::kSample);
    clips_outliers = seen.width() > 1.25 * own->width();
    if (sources_.channel) return;  // bands seldom have a usual range, and each one's is printed
    if (!is_usual(*own)) {
      warn(
          fmt::format("The sampled values fit no usual range, so {:g} and {:g} are taken as black "
                      "and white. Set --pixel-range LOW,HIGH to choose.",
                      own->low, own->high));
    }
    if (clips_outliers) {
      warn(
          fmt::format("A few sampled values, which reach from {:g} to {:g}, are taken for outliers "
                      "and clipped. Set --pixel-range LOW,HIGH to keep them.",
                      seen.low, seen.high));
    }
    const std::optional<PixelRange> better =
        training_.legacy && !stats_.full_range ? infer_range(stats_) : own;
    if (better && better != own) {
      warn(
          fmt::format("The encoder is from a release that saved no pixel range, and took such data "
                      "as {:g} to {:g}. That is kept; a new run would take {:g} to {:g}.",
                      own->low, own->high, better->low, better->high));
    }
  }

  // Values of another type are in other units if they do not suit the range, and fill a usual one.
  void inherit(const PixelScale& from, RangeOrigin origin, const std::optional<PixelRange>& own) {
    const std::optional<TypedRange> theirs = from.unpacked_range();
    if (!theirs || (pixels_.packed && !pixels_.packed_from)) {
      if (from.packed && pixels_.packed && from.type == stats_.type) set(from.range, origin);
    } else if (pixels_.packed_from) {
      const PixelRange& whole = pixels_.packed_from->range;
      const auto level = [&](double value) {
        return (value - whole.low) / whole.width() * whole_range().high;
      };
      set({level(theirs->range.low), level(theirs->range.high)}, origin);
    } else {
      set(theirs->range, origin);
    }
    if (!decided_) return;
    const ElementType type = pixels_.packed_from ? pixels_.packed_from->type : stats_.type;
    const bool same_type = !theirs || theirs->type == type;
    const bool suits = pixels_.range == own ||
                       ((same_type || type != kUint8) && pixels_.spread >= 0.3 * from.spread &&
                        pixels_.inside >= (from.inside > 0.98 ? 0.9 : 0.5) * from.inside);
    decided_ = suits || same_type || !own || !is_usual(*own);
    pixels_.clips_on_purpose = decided_ && from.clips_on_purpose;
    if (origin == RangeOrigin::kRun && decided_) {
      bits = training_.spec->pixels.format.bits;
      pixels_.others = from.others;
    } else if (!suits) {
      warn(fmt::format(
          "{}: its values, {}, do not suit the pixel range of the training data, {}. {} "
          "Set --pixel-range LOW,HIGH to choose.",
          sources_.place, describe(stats_.type, bulk_), describe(from.type, from.range),
          decided_ ? "That is used all the same."
                   : "They are of another type, so they get a range of their own."));
    }
  }

  void settle_depth() {
    const PixelRange& range = pixels_.range;
    const bool fits =
        stats_.type.is_integer() ? range.width() <= 255 : stats_.is_on_8_bit_levels(range);
    bits = fits ? 8 : 16;
    const bool shares_units = range.high > 255 && !training_.legacy;
    pixels_.others = {{kUint8, {0, 255}}, {kUint16, shares_units ? range : PixelRange{0, 65535}}};
    std::erase_if(pixels_.others,
                  [&](const TypedRange& other) { return other.type == stats_.type; });
  }

  const PixelStats& stats_;
  const TrainingData& training_;
  ScaleSources sources_;
  PixelScale& pixels_;
  Bulk bulk_;
  bool decided_ = false;
};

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
  pixels.rgb = choice.rgb;
  for (const int channel : choice.channels) {
    Band band{pixels, channel, packing.source_channel(channel)};
    band.packed_from = packing.range_of(channel);
    pixels.bands.push_back(band);
    pixels.format.channels = static_cast<int>(pixels.bands.size());
  }
}

void span_the_bands(PixelSpec& pixels) {
  const auto widen = [](PixelRange& range, const PixelRange& other) {
    range = {std::min(range.low, other.low), std::max(range.high, other.high)};
  };
  static_cast<PixelScale&>(pixels) = pixels.bands[0];
  for (const Band& band : pixels.bands) {
    widen(pixels.range, band.range);
    if (pixels.packed_from && band.packed_from)
      widen(pixels.packed_from->range, band.packed_from->range);
  }
}

}  // namespace

void infer_pixels(const StoredImages& images, const OpenOptions& options,
                  const std::function<std::optional<PixelSpec>()>& training_split,
                  DatasetSpec& spec) {
  PixelSample sample(images);
  const PixelStats& headers = sample.headers();
  const Packing packing = headers.full_range ? read_packing(spec, headers.channels) : Packing();
  const ChannelChoice choice = choose_channels(headers.channels, packing, options, spec);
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
  std::vector<int> with_outliers;
  std::vector<std::string> warnings;
  for (int c = 0; c < scales; ++c) {
    ScaleSources sources{.place = spec.origin, .training_split = [&]() -> const PixelScale* {
                           if (!split) split = training_split();
                           return *split ? scale_in(**split, pixels, c) : nullptr;
                         }};
    if (stats.size() > 1) {
      sources.channel = pixels.bands[c].channel;
      sources.place += fmt::format(", channel {}", *sources.channel);
    }
    if (!given.empty()) sources.given = given[c % given.size()];
    if (training.spec && !training.spec->shards.empty())
      sources.trained = scale_in(training.spec->pixels, pixels, c);
    const ScaleInference inferred(
        stats[c % stats.size()], training, sources,
        pixels.bands.empty() ? static_cast<PixelScale&>(pixels) : pixels.bands[c]);
    pixels.format.bits = std::max(pixels.format.bits, inferred.bits);
    if (inferred.clips_outliers && sources.channel) with_outliers.push_back(*sources.channel);
    if (warnings.empty()) warnings = inferred.warnings;  // the first channel speaks for all
  }
  spec.warnings.insert(spec.warnings.end(), warnings.begin(), warnings.end());
  if (!with_outliers.empty()) {
    spec.warnings.push_back(fmt::format(
        "A few sampled values of these channels are taken for outliers and clipped: {}. Set "
        "--pixel-range to keep them.",
        fmt::join(with_outliers, ", ")));
  }
  if (!pixels.bands.empty()) span_the_bands(pixels);
  warn_of_what_is_not_seen(images, stats, spec);
}

}  // namespace simclr
