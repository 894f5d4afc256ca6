#include "io/dataset/infer/pixel_scale.h"

#include "io/dataset/infer/pixel_range.h"
#include "io/util/refuse.h"

namespace simclr {
namespace {

std::string describe(const ElementType& type, const PixelRange& range) {
  return fmt::format("{} from {:g} to {:g}", type.name(), range.low, range.high);
}

class ScaleInference : public ScaleFindings {
 public:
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
    const TypedRange unknown{.range = {NAN, NAN}};
    const PixelRange theirs =
        (trained != nullptr ? trained->unpacked_range().value_or(unknown) : unknown).range;
    const bool given_unpacked = pixels_.packed_from && theirs == sources_.given;
    const RangeOrigin inherited = training.resumed ? RangeOrigin::kRun : RangeOrigin::kTrainingData;
    const bool is_stretched = pixels_.packed_from && pixels_.packed_from->range.per_image;
    if (sources_.given.value_or(theirs).per_image) {
      set(whole_range(), sources_.given ? RangeOrigin::kGiven : inherited);
      if (!is_stretched) pixels_.range = kPerImage;
      pixels_.spread = pixels_.inside = 1;
      bits = stats_.type == kUint8 ? 8 : 16;
      return;
    }
    if (sources_.given && !given_unpacked) {
      set(*sources_.given, RangeOrigin::kGiven);
      pixels_.clips_on_purpose = true;
      warn_of_packed_units();
    } else if (trained != nullptr && is_stretched) {
      warn(sources_.place +
           ": was packed with --pixel-range per-image, and the training data had one range. Pack "
           "it with that range.");
    } else if (trained != nullptr) {
      inherit(*trained, inherited, own);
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

  void warn_of_packed_units() {
    const std::optional<TypedRange> meant = pixels_.unpacked_range();
    if (!pixels_.packed_from || meant->range.per_image || pixels_.range == whole_range() ||
        pixels_.packed_from->range == whole_range()) {
      return;
    }
    warn(fmt::format(
        "{}: is packed, so --pixel-range counts its levels from 0 to {:g}, and means {:g} to {:g} "
        "of the source. For a range in the source's units, pack it again with that range.",
        sources_.place, whole_range().high, meant->range.low, meant->range.high));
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
    is_unsuited = !suits && origin != RangeOrigin::kRun;
    has_other_units = is_unsuited && !same_type;
    // Bands decide that together.
    decided_ = suits || same_type || !own || !is_usual(*own) || sources_.channel;
    pixels_.clips_on_purpose = decided_ && from.clips_on_purpose;
    if (origin == RangeOrigin::kRun && decided_) {
      bits = training_.spec->pixels.format.bits;
      pixels_.others = from.others;
    } else if (!suits && !sources_.channel) {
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

}  // namespace

ScaleFindings infer_scale(const PixelStats& stats, const TrainingData& training,
                          ScaleSources sources, PixelScale& scale) {
  ScaleInference inference(stats, training, std::move(sources), scale);
  return std::move(static_cast<ScaleFindings&>(inference));
}

}  // namespace simclr
