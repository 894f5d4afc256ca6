#include "io/dataset/pixel_stats.h"

#include <numeric>

#include "io/util/refuse.h"
#include "io/util/sample.h"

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

class Sample {
 public:
  Sample(const StoredImages& images, bool one_type) : images_(images), one_type_(one_type) {
    for (const int64_t index : choose_sample(images, kSampleImages)) {
      if (read(index, Detail::kHeader)) add_header(index);
    }
    if (headers_.empty()) refuse_unreadable();
  }

  PixelStats measure(int64_t most_values) {
    PixelStats stats = stats_;
    const int64_t count =
        std::clamp(most_values / largest_image_, kFewestSampleImages, kSampleImages);
    // Only some of the images whose headers were read may have the deepest type.
    std::vector<int64_t> indices;
    std::vector<int64_t> with_ignored;
    for (const Header& header : headers_) {
      if (counts(header.type)) indices.push_back(header.index);
      if (header.has_ignored) with_ignored.push_back(header.index);
    }
    if (!images_.sizes_may_vary() && !stats.other_type) indices = choose_sample(images_, count);
    for (const int64_t position : spread_sample(std::ssize(indices), count)) {
      if (read(indices[position], Detail::kPixels) && counts(image_.type)) {
        add_colours(indices[position], stats);
      }
    }
    for (const int64_t position : spread_sample(std::ssize(with_ignored), kFewestSampleImages)) {
      if (read(with_ignored[position], Detail::kPixels)) add_ignored(with_ignored[position], stats);
    }
    if (stats.images.empty()) refuse_unreadable();
    std::sort(stats.values.begin(), stats.values.end());
    return stats;
  }

  bool is_8_bit() const { return stats_.type == kUint8; }

 private:
  struct Header {
    int64_t index;
    ElementType type;
    bool has_ignored;
  };

  bool read(int64_t index, Detail detail) {
    try {
      read_stored(images_, index, detail, image_);
      return true;
    } catch (const UnreadableImage& error) {
      if (first_failure_.empty()) first_failure_ = error.what();
      return false;
    }
  }

  [[noreturn]] void refuse_unreadable() const {
    if (first_failure_.empty()) {
      refuse(images_.where(0), "it and the other sampled images hold only their no-data value.");
    }
    throw InputError("None of the sampled images can be read. " + first_failure_);
  }

  bool counts(const ElementType& type) const {
    return type == stats_.type || (!one_type_ && type.kind == stats_.type.kind && type != kUint8);
  }

  void add_header(int64_t index) {
    const PixelLayout& layout = image_.layout;
    const ImageFormat size{layout.height, layout.width};
    if (headers_.empty()) stats_ = {.size = size, .type = image_.type};
    if (size != stats_.size) stats_.size = {};
    if (image_.type != stats_.type) {
      stats_.other_type = image_.type;
      if (image_.type.bytes > stats_.type.bytes) std::swap(*stats_.other_type, stats_.type);
    }
    const int channels = image_.has_padding ? 3 : layout.channels;
    stats_.channels = std::max(stats_.channels, channels);
    stats_.full_range &= image_.full_range;
    largest_image_ = std::max(largest_image_, size.samples());
    headers_.push_back({index, image_.type, channels % 2 == 0});
  }

  void load_row(int y, int channel, std::vector<double>& row) const {
    const PixelLayout layout = image_.layout;
    row.resize(layout.width);
    with_numbers(image_.values.data(), image_.type, [&](auto load) {
      for (int x = 0; x < layout.width; ++x) row[x] = load(layout.at(y, x, channel));
    });
  }

  void add_colours(int64_t index, PixelStats& stats) const {
    const PixelLayout& layout = image_.layout;
    // A step that shares no factor with the width visits every column.
    int64_t step =
        1 + int64_t{layout.height} * layout.width * layout.colours() / kValuesKeptPerImage;
    while (std::gcd(step, layout.width) != 1) ++step;
    int64_t next_kept = 0;
    ImageStats image{index};
    std::vector<double> row;
    std::vector<double> above;
    const auto is_measured = [mark = image_.no_data](double value) {
      return !is_no_data(value, mark);
    };
    for (int channel = 0; channel < layout.colours(); ++channel) {
      Extremes all;
      Extremes pairs = image.pairs;
      const auto add_pair = [&pairs](double one, double other) {
        pairs.low = std::min(pairs.low, std::max(one, other));
        pairs.high = std::max(pairs.high, std::min(one, other));
      };
      for (int y = 0; y < layout.height; ++y, next_kept -= layout.width) {
        std::swap(row, above);
        load_row(y, channel, row);
        for (int x = 0; x < layout.width; ++x) {
          if (!is_measured(row[x])) continue;
          if (!std::isfinite(row[x])) refuse_not_finite(images_, index);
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
        for (int colour = channel; colour < 3; colour += layout.colours()) {
          stats.colours[colour].add(end);
        }
      }
    }
    if (image.all.width() < 0) return;
    if (image.pairs.width() < 0) image.pairs = image.all;
    if (step > 1) stats.values.insert(stats.values.end(), {image.all.low, image.all.high});
    stats.images.push_back(image);
  }

  void add_ignored(int64_t index, PixelStats& stats) const {
    const bool is_unsigned = image_.type.kind == ElementType::Kind::kUnsigned;
    const double white = is_unsigned ? std::exp2(8.0 * image_.type.bytes) - 1 : 1;
    if (stats.ignored.width() <= 0) stats.image_with_ignored = index;
    std::vector<double> row;
    for (int y = 0; y < image_.layout.height; ++y) {
      load_row(y, image_.layout.channels - 1, row);
      for (const double value : row) stats.ignored.add(value / white);
    }
  }

  const StoredImages& images_;
  bool one_type_;
  StoredImage image_;
  std::string first_failure_;
  std::vector<Header> headers_;
  PixelStats stats_;  // of the headers
  int64_t largest_image_ = 1;
};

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

PixelStats measure_pixels(const StoredImages& images, bool one_type) {
  Sample sample(images, one_type);
  if (sample.is_8_bit()) {
    PixelStats quick = sample.measure(kQuickSampleValues);
    if (quick.full_range || quick.extremes().high > 1) return quick;
  }
  return sample.measure(kSampleValues);
}

}  // namespace simclr
