#include "io/dataset/pixel_stats.h"

#include <map>
#include <numeric>

#include "io/util/refuse.h"
#include "io/util/sample.h"
#include "io/util/text.h"

namespace simclr {
namespace {

// Changing these would change the range that checkpoints without a description resume with.
constexpr int64_t kSampleImages = 256;
constexpr int64_t kFewestSampleImages = 16;
constexpr int64_t kSampleValues = int64_t{1} << 26;
constexpr int64_t kSampleSeekBytes = int64_t{1} << 30;

// For 8-bit images, whose range a sample rarely decides.
constexpr int64_t kQuickSampleValues = int64_t{1} << 21;
constexpr int64_t kValuesKeptPerImage = 4096;

// Where a seek is costly, the sample is a few runs of neighbours.
std::vector<int64_t> choose_sample(const StoredImages& images, int64_t count) {
  const int64_t runs =
      std::clamp<int64_t>(kSampleSeekBytes / std::max<int64_t>(images.bytes_a_seek(), 1), 2, count);
  const int64_t length = std::min(count / runs, images.size());
  std::vector<int64_t> indices;
  for (const int64_t start : spread_sample(images.size() - length + 1, runs)) {
    for (int64_t i = 0; i < length; ++i) indices.push_back(start + i);
  }
  return indices;
}

void load_row(const StoredImage& image, int y, int channel, std::vector<double>& row) {
  const PixelLayout layout = image.layout;
  row.resize(layout.width);
  with_numbers(image.values.data(), image.type, [&](auto load) {
    for (int x = 0; x < layout.width; ++x) row[x] = load(layout.at(y, x, channel));
  });
}

// Adds one channel or three, and keeps about `kept` of their values.
void add_channels(const StoredImages& images, int64_t index, const StoredImage& stored,
                  std::span<const int> places, int64_t kept, PixelStats& stats) {
  const PixelLayout& layout = stored.layout;
  const int count = static_cast<int>(places.size());
  // A step that shares no factor with the width visits every column.
  int64_t step = 1 + int64_t{layout.height} * layout.width * count / kept;
  while (std::gcd(step, layout.width) != 1) ++step;
  int64_t next_kept = 0;
  ImageStats image{index};
  std::vector<double> row;
  std::vector<double> above;
  const auto is_measured = [mark = stored.no_data](double value) {
    return !is_no_data(value, mark);
  };
  for (int channel = 0; channel < count; ++channel) {
    Extremes all;
    Extremes pairs = image.pairs;
    const auto add_pair = [&pairs](double one, double other) {
      pairs.low = std::min(pairs.low, std::max(one, other));
      pairs.high = std::max(pairs.high, std::min(one, other));
    };
    for (int y = 0; y < layout.height; ++y, next_kept -= layout.width) {
      std::swap(row, above);
      load_row(stored, y, places[channel], row);
      for (int x = 0; x < layout.width; ++x) {
        if (!is_measured(row[x])) continue;
        if (!std::isfinite(row[x])) refuse_not_finite(images, index);
        all.add(row[x]);
        if (x > 0 && is_measured(row[x - 1])) add_pair(row[x - 1], row[x]);
        if (y > 0 && is_measured(above[x])) add_pair(above[x], row[x]);
      }
      for (; next_kept < layout.width; next_kept += step) {
        if (is_measured(row[next_kept])) stats.values.push_back(row[next_kept]);
      }
    }
    if (all.width() < 0) continue;
    image.pairs = pairs;
    for (const double end : {all.low, all.high}) {
      image.all.add(end);
      for (int colour = channel; colour < 3; colour += count) {
        stats.colours[colour].add(end);
      }
    }
  }
  if (image.all.width() < 0) return;
  if (image.pairs.width() < 0) image.pairs = image.all;
  if (step > 1) stats.values.insert(stats.values.end(), {image.all.low, image.all.high});
  stats.images.push_back(image);
}

void add_ignored(int64_t index, const StoredImage& stored, PixelStats& stats) {
  const bool is_unsigned = stored.type.kind == ElementType::Kind::kUnsigned;
  const double white = is_unsigned ? std::exp2(8.0 * stored.type.bytes) - 1 : 1;
  if (stats.ignored.width() <= 0) stats.image_with_ignored = index;
  std::vector<double> row;
  for (int y = 0; y < stored.layout.height; ++y) {
    load_row(stored, y, stored.layout.channels - 1, row);
    for (const double value : row) stats.ignored.add(value / white);
  }
}

// A channel that holds only the no-data value is read as black.
void make_black(PixelStats& stats, int64_t index) {
  ImageStats& image = stats.images.emplace_back(ImageStats{index});
  image.all.add(0);
  image.pairs = image.all;
  stats.colours.fill(image.all);
  stats.values = {0};
}

}  // namespace

double PixelStats::share_within(const PixelRange& range) const {
  return static_cast<double>(std::upper_bound(values.begin(), values.end(), range.high) -
                             std::lower_bound(values.begin(), values.end(), range.low)) /
         values.size();
}

bool PixelStats::is_on_8_bit_levels(const PixelRange& range) const {
  const double tolerance = type.bytes == 2 ? 0.07 : 0.001;
  return std::all_of(values.begin(), values.end(), [&](double value) {
    const double level = (value - range.low) * 255 / range.width();
    return std::abs(level - std::rint(level)) <= tolerance;
  });
}

PixelSample::PixelSample(const StoredImages& images, bool skips_not_finite)
    : images_(images), skips_not_finite_(skips_not_finite) {
  for (const int64_t index : choose_sample(images, kSampleImages)) {
    if (!read(index, Detail::kHeader)) continue;
    image_.values.clear();
    headers_.push_back({index, image_});
  }
  if (headers_.empty()) refuse_unreadable();
  summarize_headers();
}

bool PixelSample::read(int64_t index, Detail detail) {
  try {
    read_stored(images_, index, detail, image_);
    return true;
  } catch (const UnreadableImage& error) {
    if (first_failure_.empty()) first_failure_ = error.what();
    return false;
  }
}

void PixelSample::refuse_unreadable() const {
  if (first_failure_.empty()) {
    refuse(images_.where(0), "it and the other sampled images hold only their no-data value.");
  }
  throw InputError("None of the sampled images can be read. " + first_failure_);
}

// Grey and colour images mix. Any other count must be that of all images, so the commonest rules.
void PixelSample::summarize_headers() {
  const auto family = [](const Header& header) {
    return std::max(header.image.channels(), kMostColourChannels);
  };
  std::map<int, int64_t> counts;
  for (const Header& header : headers_) ++counts[family(header)];
  const int commonest =
      std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })->first;
  for (const Header& header : headers_) {
    if (family(header) != commonest) continue;
    const StoredImage& image = header.image;
    const ImageFormat size{image.layout.height, image.layout.width};
    if (stats_.channels == 0) stats_ = {.size = size, .type = image.type};
    if (size != stats_.size) stats_.size = {};
    if (image.type != stats_.type) {
      stats_.other_type = image.type;
      if (image.type.bytes > stats_.type.bytes) std::swap(*stats_.other_type, stats_.type);
    }
    stats_.channels = std::max(stats_.channels, image.channels());
    stats_.full_range &= image.full_range;
    stats_.has_bands |= image.has_bands && image.channels() > 1;
    stats_.has_scans |= image.is_scan;
    if (image.unscaled_bits > 0) stats_.unscaled_bits.add(image.unscaled_bits);
    const int values = commonest > kMostColourChannels ? commonest : 3;
    largest_image_ = std::max(largest_image_, int64_t{values} * size.height * size.width);
  }
}

// Where the image keeps the channels that are measured, unless it lacks one.
std::optional<std::vector<int>> PixelSample::places_of(const StoredImage& image,
                                                       const ChannelChoice& choice) const {
  if (choice.rgb && image.channels() > kMostColourChannels) return std::nullopt;
  std::vector<int> places;
  for (const int channel : choice.channels) {
    const std::optional<int> place = place_of_channel(image, channel, stats_.channels);
    if (!place) return std::nullopt;
    places.push_back(*place);
  }
  if (!choice.rgb) return places;
  return image.layout.colours() == 1 ? std::vector{0} : std::vector{0, 1, 2};
}

// A few such images are unreadable ones.
void PixelSample::check_channels(const ChannelChoice& choice) const {
  const auto is_unfit = [&](const Header& header) { return !places_of(header.image, choice); };
  if (10 * std::ranges::count_if(headers_, is_unfit) <= std::ssize(headers_)) return;
  const Header& unfit = *std::ranges::find_if(headers_, is_unfit);
  const Header& usual = *std::ranges::find(
      headers_, stats_.channels, [](const Header& each) { return each.image.channels(); });
  refuse(images_.where(unfit.index),
         "has {}, and {} has {}. Read images of one kind, or store the same channels in all.",
         counted(unfit.image.channels(), "channel"), images_.where(usual.index), stats_.channels);
}

std::vector<PixelStats> PixelSample::measure_up_to(int64_t most_values, const ChannelChoice& choice,
                                                   bool one_type) {
  const auto counts = [&](const ElementType& type) {
    return type == stats_.type || (!one_type && type.kind == stats_.type.kind && type != kUint8);
  };
  const int64_t count =
      std::clamp(most_values / largest_image_, kFewestSampleImages, kSampleImages);
  // Only some of the images whose headers were read may have the deepest type.
  std::vector<int64_t> indices;
  std::vector<int64_t> with_ignored;
  for (const auto& [index, image] : headers_) {
    if (!places_of(image, choice)) continue;
    if (counts(image.type)) indices.push_back(index);
    if (choice.channels.empty() && image.channels() % 2 == 0) with_ignored.push_back(index);
  }
  if (!images_.sizes_may_vary() && !stats_.other_type) indices = choose_sample(images_, count);

  std::vector<PixelStats> all(choice.rgb ? 1 : choice.channels.size(), stats_);
  const int64_t kept = 3 * kValuesKeptPerImage / std::max<int64_t>(std::ssize(all), 3);
  for (const int64_t position : spread_sample(std::ssize(indices), count)) {
    if (!read(indices[position], Detail::kPixels) || !counts(image_.type)) continue;
    const std::optional<std::vector<int>> places = places_of(image_, choice);
    try {
      for (size_t i = 0; places && i < all.size(); ++i) {
        add_channels(images_, indices[position], image_,
                     std::span(*places).subspan(i, places->size() / all.size()), kept, all[i]);
      }
    } catch (const NotFiniteImage& error) {
      if (!skips_not_finite_) throw;
      if (first_failure_.empty()) first_failure_ = error.what();
    }
  }
  for (const int64_t position : spread_sample(std::ssize(with_ignored), kFewestSampleImages)) {
    if (read(with_ignored[position], Detail::kPixels))
      add_ignored(with_ignored[position], image_, all[0]);
  }
  if (std::ranges::all_of(all, [](const PixelStats& each) { return each.images.empty(); }))
    refuse_unreadable();
  for (PixelStats& stats : all) {
    if (stats.images.empty()) make_black(stats, indices[0]);
    std::sort(stats.values.begin(), stats.values.end());
  }
  return all;
}

std::vector<PixelStats> PixelSample::measure(const ChannelChoice& choice, bool one_type) {
  check_channels(choice);
  if (stats_.type == kUint8) {
    std::vector<PixelStats> quick = measure_up_to(kQuickSampleValues, choice, one_type);
    if (stats_.full_range || std::ranges::all_of(quick, [](const PixelStats& each) {
          return each.extremes().high > 1;
        })) {
      return quick;
    }
  }
  return measure_up_to(kSampleValues, choice, one_type);
}

}  // namespace simclr
