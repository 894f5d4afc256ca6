// Measurements of a fixed sample of a data set's images.
#pragma once

#include <array>

#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// Of the values that were added. Before any is, its width is negative.
struct Extremes : PixelRange {
  Extremes() : PixelRange{INFINITY, -INFINITY} {}
  void add(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

struct ImageStats {
  int64_t index = 0;
  Extremes all;
  Extremes pairs;  // what two neighbouring pixels both reach, so without lone ones
};

struct PixelStats {
  ImageFormat size;  // mixed if the sample's are
  int channels = 0;  // the most
  ElementType type;  // the deepest
  std::optional<ElementType> other_type;
  bool has_bands = false;  // this and the next two are of any of the images; see StoredImage
  bool has_scans = false;
  Extremes unscaled_bits;
  bool full_range = true;  // the format defines it

  // Of the measured channels of the images whose type is of that kind.
  std::vector<ImageStats> images;
  std::vector<double> values;  // sorted: a few thousand of each image, and its extremes
  std::array<Extremes, 3> colours;

  // Of second and fourth channels, which are not read, as shares of any unsigned type's range.
  Extremes ignored;
  int64_t image_with_ignored = 0;

  PixelRange extremes() const { return {values.front(), values.back()}; }
  double share_within(const PixelRange& range) const;
  // Floats are often 8-bit pixels that were divided by 255.
  bool is_on_8_bit_levels(const PixelRange& range) const;
};

struct ChannelChoice {
  std::vector<int> channels;  // none if grey or colour images become RGB
  bool rgb = true;
};

class PixelSample {
 public:
  // Reads the headers. Throws InputError if none can be read.
  PixelSample(const StoredImages& images, bool skips_not_finite);

  // Without any values.
  const PixelStats& headers() const { return stats_; }

  // One result for RGB, or else one for each chosen channel. With `one_type`, only images of the
  // deepest type count. Throws InputError if no sampled image can be read, one is not finite and
  // not skipped, or many lack a channel.
  std::vector<PixelStats> measure(const ChannelChoice& choice, bool one_type);

 private:
  struct Header {
    int64_t index;
    StoredImage image;  // without its values
  };

  bool read(int64_t index, Detail detail);
  [[noreturn]] void refuse_unreadable() const;
  void summarize_headers();
  std::optional<std::vector<int>> places_of(const StoredImage& image,
                                            const ChannelChoice& choice) const;
  void check_channels(const ChannelChoice& choice) const;
  std::vector<PixelStats> measure_up_to(int64_t most_values, const ChannelChoice& choice,
                                        bool one_type);

  const StoredImages& images_;
  bool skips_not_finite_;
  StoredImage image_;
  std::string first_failure_;
  std::vector<Header> headers_;
  PixelStats stats_;
  int64_t largest_image_ = 1;  // in values
};

}  // namespace simclr
