// A range that keeps the contrast of a sample, and that a few outliers do not move.
#include "io/dataset/infer/pixel_range.h"

namespace simclr {
namespace {

constexpr PixelRange kUsual[] = {{0, 1}, {-1, 1}, {0, 255}, {0, 4095}, {0, 65535}};

// Floats that were resized with a cubic filter overshoot by up to this share.
constexpr double kOvershoot = 0.1;
// A usual range that the data spans less of than this would lose its contrast.
constexpr double kLeastSpread = 0.2;

PixelRange widened(const PixelRange& range, double share) {
  return {range.low - share * range.width(), range.high + share * range.width()};
}

bool holds(const PixelRange& outer, const PixelRange& inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

// As far as the sorted values reach from `range` without a larger gap.
PixelRange extended(PixelRange range, std::span<const double> values, double gap) {
  for (auto at = std::upper_bound(values.begin(), values.end(), range.high);
       at != values.end() && *at - range.high <= gap; ++at) {
    range.high = *at;
  }
  for (auto at = std::lower_bound(values.begin(), values.end(), range.low);
       at != values.begin() && range.low - at[-1] <= gap; --at) {
    range.low = at[-1];
  }
  return range;
}

// One value far from all others, such as -9999 or 65535, marks pixels that were not measured.
std::span<const double> without_no_data(std::span<const double> values) {
  const auto first = std::upper_bound(values.begin(), values.end(), values.front());
  const auto end = std::lower_bound(values.begin(), values.end(), values.back());
  if (first >= end) return values;
  const int64_t ends = (end - first) / 100;
  const double far = 2 * (end[-1 - ends] - first[ends]);
  // An unlikely value may fill any share of the images. Any other, such as 0 among kelvins, must be
  // further off, and must not be a black background or white objects.
  const auto is_no_data = [&](double value, double gap, int64_t count, double most) {
    if (value < -1024 || value >= 9999) return gap > far;
    return gap > 2 * far && count < most * std::ssize(values);
  };
  const bool low = is_no_data(values.front(), *first - values.front(), first - values.begin(), 0.5);
  const bool high = is_no_data(values.back(), values.back() - end[-1], values.end() - end, 0.1);
  return far == 0 ? values : std::span(low ? first : values.begin(), high ? end : values.end());
}

}  // namespace

Bulk::Bulk(const PixelStats& stats) {
  const std::span<const double> values = without_no_data(stats.values);
  std::vector<double> lows;
  std::vector<double> highs;
  for (const ImageStats& image : stats.images) {
    lows.push_back(std::clamp(image.pairs.low, values.front(), values.back()));
    highs.push_back(std::clamp(image.pairs.high, values.front(), values.back()));
  }
  std::sort(lows.begin(), lows.end());
  std::sort(highs.begin(), highs.end(), std::greater());
  const double share_of_all = stats.share_within({values.front(), values.back()});
  // A quarter of the images may have outliers, if those are very few pixels; else a twentieth.
  for (const size_t one_in : {4, 20}) {
    const size_t strays = lows.size() < 8 ? 0 : std::max<size_t>(1, lows.size() / one_in);
    core = {lows[strays], highs[strays]};
    if (core.width() <= 0) core = {values.front(), values.back()};
    PixelRange::operator=(extended(core, values, core.width() / 3));
    if (stats.share_within(*this) >= (one_in == 4 ? 0.998 : 0.995) * share_of_all) return;
  }
  // Many pixels of a few images, such as metal in CT, must be further off to be outliers.
  for (size_t i = lows.size(); i-- > 0;) {
    if (low - lows[i] <= 2 * core.width()) low = std::min(low, lows[i]);
    if (highs[i] - high <= 2 * core.width()) high = std::max(high, highs[i]);
  }
  PixelRange::operator=(extended(*this, values, core.width() / 3));
}

bool is_usual(const PixelRange& range) {
  return std::count(std::begin(kUsual), std::end(kUsual), range) > 0 ||
         range == PixelRange{-128, 127};
}

std::optional<PixelRange> legacy_range(const PixelStats& stats) {
  const PixelRange seen = stats.extremes();
  const ElementType& type = stats.type;
  if (seen == PixelRange{0, 0} && type.is_integer())
    return PixelRange{0, type.bytes == 1 ? 255.0 : 65535.0};
  if (type.is_integer() && type.bytes == 1 && seen.low < -1) return PixelRange{-128, 127};
  for (const PixelRange& range : kUsual) {
    if (!holds(widened(range, type.is_integer() ? 0 : kOvershoot), seen)) continue;
    if (type.is_integer() || range.high != 255 || seen.high >= 32) return range;
    break;
  }
  return seen.width() > 0 && std::isfinite(seen.width()) ? std::optional(seen) : std::nullopt;
}

std::optional<PixelRange> infer_range(const PixelStats& stats) {
  const bool flat = std::all_of(stats.images.begin(), stats.images.end(),
                                [](const ImageStats& image) { return image.all.width() == 0; });
  const bool integers = stats.type.is_integer();
  if (stats.type.bytes == 1 || stats.extremes().width() == 0 || (flat && integers))
    return legacy_range(stats);

  const Bulk bulk(stats);
  // A usual range may leave out a few lone pixels that are near the others, too.
  const size_t few =
      stats.values.size() < 1000 ? 0 : std::max<size_t>(2, stats.values.size() / 2000);
  const PixelRange most{std::clamp(stats.values[few], bulk.low, bulk.core.low),
                        std::clamp(stats.values.rbegin()[few], bulk.core.high, bulk.high)};
  for (const PixelRange& range : kUsual) {
    const bool overshoots =
        !integers && !stats.has_scans && holds(widened(range, kOvershoot), most) &&
        ((range.high <= 255 && most.width() >= 0.9 * range.width()) ||
         stats.share_within(widened(range, 0.01 * most.width() / range.width())) >=
             0.995 * stats.share_within(bulk));
    if (!holds(range, most) && !overshoots) continue;
    const bool dark_photographs = range.high == 1 && !integers &&
                                  bulk.width() > range.width() / 255 &&
                                  stats.is_on_8_bit_levels(range);
    if (bulk.width() >= kLeastSpread * range.width() || dark_photographs) return range;
    break;
  }
  const PixelRange own =
      stats.extremes().width() <= 1.25 * bulk.width() ? stats.extremes() : PixelRange(bulk);
  return std::isfinite(own.width()) ? std::optional(own) : std::nullopt;
}

}  // namespace simclr
