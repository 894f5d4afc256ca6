// Whose range the pixels get: the user's, the training data's, the format's or the sample's.
#include "io/dataset/formats/shards.h"
#include "io/dataset/infer/infer.h"
#include "io/dataset/infer/pixel_range.h"
#include "io/dataset/pixel_warnings.h"

namespace simclr {
namespace {

std::string describe(const ElementType& type, const PixelRange& range) {
  return fmt::format("{} from {:g} to {:g}", type.name(), range.low, range.high);
}

class PixelInference {
 public:
  PixelInference(const StoredImages& images, const OpenOptions& options, DatasetSpec& spec)
      : images_(images),
        options_(options),
        spec_(spec),
        pixels_(spec.pixels),
        stats_(measure_pixels(images, /*one_type=*/options.training.legacy)),
        bulk_(stats_) {}

  void run(const std::function<std::optional<PixelSpec>()>& training_split) {
    pixels_ = {.format = stats_.size, .channels = stats_.channels, .type = stats_.type};
    if (stats_.full_range) read_packing(spec_);
    const TrainingData& training = options_.training;
    const bool has_training = training.spec && !training.spec->shards.empty();
    const std::optional<PixelRange> own = own_range();
    // A range that was given for the training data is in the units from before any packing.
    const auto theirs = has_training ? training.spec->pixels.unpacked_range() : std::nullopt;
    const bool given_unpacked =
        pixels_.packed_from && theirs && theirs->range == options_.pixel_range;
    if (options_.pixel_range && !given_unpacked) {
      set(*options_.pixel_range, RangeOrigin::kGiven);
      pixels_.clips_on_purpose = true;
    } else if (has_training) {
      inherit(training.spec->pixels,
              training.resumed ? RangeOrigin::kRun : RangeOrigin::kTrainingData, own);
    } else if (training.legacy_range && !pixels_.packed &&
               (training.resumed || stats_.type != kUint8 || training.legacy_range->high <= 255)) {
      set(*training.legacy_range,
          training.resumed ? RangeOrigin::kRun : RangeOrigin::kTrainingData);
      pixels_.clips_on_purpose = true;
    } else if (!stats_.full_range && !(stats_.type == kUint8 && own == whole_range()) &&
               !training.legacy_rules) {
      if (const std::optional<PixelSpec> split = training_split())
        inherit(*split, RangeOrigin::kTrainingSplit, own);
    }
    if (!decided_) adopt(own);
    if (pixels_.origin != RangeOrigin::kRun || !has_training) settle_depth();
    warn_of_what_is_not_seen(images_, stats_, spec_);
  }

 private:
  void warn(std::string text) { spec_.warnings.push_back(std::move(text)); }

  PixelRange whole_range() const { return {0, stats_.type == kUint8 ? 255.0 : 65535.0}; }

  std::optional<PixelRange> own_range() const {
    if (stats_.full_range) return whole_range();
    return options_.training.legacy ? legacy_range(stats_) : infer_range(stats_);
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
      refuse(images_.where(0),
             "the sampled values, {:g} to {:g}, say nothing of their range. Set --pixel-range "
             "LOW,HIGH.",
             seen.low, seen.high);
    }
    set(*own, stats_.full_range ? RangeOrigin::kFormat : RangeOrigin::kSample);
    if (!is_usual(*own)) {
      warn(
          fmt::format("The sampled values fit no usual range, so {:g} and {:g} are taken as black "
                      "and white. Set --pixel-range LOW,HIGH to choose.",
                      own->low, own->high));
    }
    if (seen.width() > 1.25 * own->width()) {
      warn(
          fmt::format("A few sampled values, which reach from {:g} to {:g}, are taken for outliers "
                      "and clipped. Set --pixel-range LOW,HIGH to keep them.",
                      seen.low, seen.high));
    }
    const std::optional<PixelRange> better =
        options_.training.legacy && !stats_.full_range ? infer_range(stats_) : own;
    if (better && better != own) {
      warn(
          fmt::format("The encoder is from a release that saved no pixel range, and took such data "
                      "as {:g} to {:g}. That is kept; a new run would take {:g} to {:g}.",
                      own->low, own->high, better->low, better->high));
    }
  }

  // Values of another type are in other units if they do not suit the range, and fill a usual one.
  void inherit(const PixelSpec& from, RangeOrigin origin, const std::optional<PixelRange>& own) {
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
      pixels_.format.bits = from.format.bits;
      pixels_.others = from.others;
    } else if (!suits) {
      warn(fmt::format(
          "{}: its values, {}, do not suit the pixel range of the training data, {}. {} "
          "Set --pixel-range LOW,HIGH to choose.",
          spec_.origin, describe(stats_.type, bulk_), describe(from.type, from.range),
          decided_ ? "That is used all the same."
                   : "They are of another type, so they get a range of their own."));
    }
  }

  void settle_depth() {
    const PixelRange& range = pixels_.range;
    const bool fits =
        stats_.type.is_integer() ? range.width() <= 255 : stats_.is_on_8_bit_levels(range);
    pixels_.format.bits = fits ? 8 : 16;
    const bool shares_units = range.high > 255 && !options_.training.legacy;
    pixels_.others = {{kUint8, {0, 255}}, {kUint16, shares_units ? range : PixelRange{0, 65535}}};
    std::erase_if(pixels_.others,
                  [&](const TypedRange& other) { return other.type == stats_.type; });
  }

  const StoredImages& images_;
  const OpenOptions& options_;
  DatasetSpec& spec_;
  PixelSpec& pixels_;
  PixelStats stats_;
  Bulk bulk_;
  bool decided_ = false;
};

}  // namespace

void infer_pixels(const StoredImages& images, const OpenOptions& options,
                  const std::function<std::optional<PixelSpec>()>& training_split,
                  DatasetSpec& spec) {
  PixelInference(images, options, spec).run(training_split);
}

}  // namespace simclr
