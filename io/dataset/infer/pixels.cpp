#include "io/dataset/infer/pixels.h"

#include <array>
#include <cmath>
#include <cstring>
#include <optional>

#include "io/util/sample.h"

namespace simclr {
namespace {

constexpr int64_t kSampleImages = 256;
constexpr int64_t kFewestSampleImages = 16;
constexpr int64_t kSampleValues = int64_t{1} << 26;
constexpr int64_t kSampleSeekBytes = int64_t{1} << 30;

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

struct Headers {
  ImageFormat format;
  ElementType type;
  bool full_range = true;
  int64_t most_values = 0;
};

Headers survey_headers(const StoredImages& images) {
  std::optional<Headers> found;
  std::string first_failure;
  StoredImage image;
  for (const int64_t index :
       choose_sample(images, images.sizes_may_vary() ? kSampleImages : kFewestSampleImages)) {
    try {
      read_stored(images, index, Detail::kHeader, image);
    } catch (const UnreadableImage& error) {
      if (first_failure.empty()) first_failure = error.what();
      continue;
    }
    const ImageFormat size{image.layout.height, image.layout.width};
    if (!found) found = Headers{size, image.type};
    if (size != found->format) found->format = {};
    if (image.type.bytes > found->type.bytes) found->type = image.type;
    found->full_range &= image.full_range;
    found->most_values = std::max(found->most_values, size.samples());
  }
  if (!found) throw InputError("None of the sampled images can be read. " + first_failure);
  return *found;
}

// Calls visit(value) for the colour samples of the sampled images of `type`, until it says false.
template <typename Visit>
void visit_values(const StoredImages& images, const Headers& headers, const Visit& visit) {
  const int64_t count =
      std::clamp(kSampleValues / headers.most_values, kFewestSampleImages, kSampleImages);
  // A subset of the headers' sample could miss the one deep image, so pick among those that match.
  std::vector<int64_t> indices =
      choose_sample(images, images.sizes_may_vary() ? kSampleImages : count);
  StoredImage image;
  const auto readable = [&](int64_t index, Detail detail) {
    try {
      read_stored(images, index, detail, image);
      return image.type == headers.type;
    } catch (const UnreadableImage&) {
      return false;
    }
  };
  if (images.sizes_may_vary()) {
    std::erase_if(indices, [&](int64_t index) { return !readable(index, Detail::kHeader); });
  }
  std::vector<double> row;
  for (const int64_t position : spread_sample(std::ssize(indices), count)) {
    if (!readable(indices[position], Detail::kPixels)) continue;
    const PixelLayout& layout = image.layout;
    for (int y = 0; y < layout.height; ++y) {
      row.clear();
      with_numbers(image.values.data(), image.type, [&](auto load) {
        for (int x = 0; x < layout.width; ++x) {
          for (int c = 0; c < layout.colours(); ++c) row.push_back(load(layout.at(y, x, c)));
        }
      });
      for (const double value : row) {
        if (!std::isfinite(value)) refuse_not_finite(images, indices[position]);
        if (!visit(value)) return;
      }
    }
  }
}

std::optional<PixelRange> usual_range(const PixelRange& seen, const ElementType& type) {
  if (type.kind == ElementType::Kind::kSigned && type.bytes == 1 && seen.low < -1) {
    return PixelRange{-128, 127};
  }
  constexpr std::array<PixelRange, 5> kUsual{{{0, 1}, {-1, 1}, {0, 255}, {0, 4095}, {0, 65535}}};
  for (const PixelRange& range : kUsual) {
    // Floats that were resized with a cubic filter overshoot a little.
    const double slack = type.is_integer() ? 0 : 0.1 * (range.high - range.low);
    if (seen.low < range.low - slack || seen.high > range.high + slack) continue;
    // Standardised floats, of about -2 to 3, would fit 0..255 as black images.
    const bool lost = !type.is_integer() && range.high == 255 && seen.high < 32;
    return lost ? std::nullopt : std::optional(range);
  }
  return std::nullopt;
}

PixelRange infer_range(const StoredImages& images, const Headers& headers, std::string& warning) {
  PixelRange seen{INFINITY, -INFINITY};
  visit_values(images, headers, [&](double value) {
    seen = {std::min(seen.low, value), std::max(seen.high, value)};
    return headers.type != kUint8 || value <= 1;
  });
  // HDF5 gives zeros for chunks that were never written, and for a missing virtual source.
  if (seen == PixelRange{0, 0}) {
    warning = fmt::format(
        "{}: it and all other sampled images are zeros. Check that the data was really written.",
        images.where(0));
  }
  if (seen.low > seen.high) seen = {0, 0};
  if (seen == PixelRange{0, 0} && headers.type.is_integer()) {
    return {0, headers.type.bytes == 1 ? 255.0 : 65535.0};
  }
  if (const std::optional<PixelRange> usual = usual_range(seen, headers.type)) return *usual;
  if (seen.low == seen.high || !std::isfinite(seen.high - seen.low)) {
    refuse(images.where(0),
           "the sampled values, {:g} to {:g}, say nothing of their range. Set --pixel-range "
           "LOW,HIGH.",
           seen.low, seen.high);
  }
  warning = fmt::format(
      "The sampled values, {:g} to {:g}, fit no usual range, so those two are taken as "
      "black and white. Set --pixel-range LOW,HIGH to choose.",
      seen.low, seen.high);
  return seen;
}

// Floats are often 8-bit pixels that were divided by 255.
int needed_bits(const StoredImages& images, const Headers& headers, const PixelRange& range) {
  const double span = range.high - range.low;
  if (headers.type.is_integer()) return span <= 255 ? 8 : 16;
  const double tolerance = headers.type.bytes == 2 ? 0.07 : 0.001;
  bool on_levels = true;
  visit_values(images, headers, [&](double value) {
    const double level = (value - range.low) * 255 / span;
    on_levels = std::abs(level - std::rint(level)) <= tolerance;
    return on_levels;
  });
  return on_levels ? 8 : 16;
}

Survey read_sample(const StoredImages& images, const std::optional<PixelRange>& given,
                   std::string& warning) {
  const Headers headers = survey_headers(images);
  Survey survey{.format = headers.format, .type = headers.type};
  if (given) {
    survey.range = *given;
  } else if (headers.full_range) {
    survey.range = {0, headers.type == kUint8 ? 255.0 : 65535.0};
  } else {
    survey.range = infer_range(images, headers, warning);
    survey.range_is_inferred = true;
  }
  survey.format.bits = needed_bits(images, headers, survey.range);
  return survey;
}

}  // namespace

void read_stored(const StoredImages& images, int64_t index, Detail detail, StoredImage& image) {
  try {
    images.read(index, detail, image);
  } catch (const UnreadableImage& error) {
    throw UnreadableImage(
        fmt::format("{}: {}. Replace or remove it.", images.where(index), error.what()));
  }
}

void refuse_not_finite(const StoredImages& images, int64_t index) {
  refuse(
      images.where(index),
      "has NaN or infinite pixels. Replace them, as numpy.nan_to_num does, or remove the image.");
}

Survey survey_images(const StoredImages& images, Opening& opening) {
  const std::optional<PixelRange>& given = opening.options.pixel_range;
  // The survey's bytes, and then any warning.
  static_assert(std::is_trivially_copyable_v<Survey>);
  const std::string message = opening.peers.once_a_job([&] {
    std::string warning;
    const Survey survey = read_sample(images, given, warning);
    return std::string(reinterpret_cast<const char*>(&survey), sizeof(survey)) + warning;
  });
  Survey survey;
  std::memcpy(&survey, message.data(), sizeof(survey));
  if (message.size() > sizeof(survey)) opening.warn(message.substr(sizeof(survey)));

  // Buffers are made for this size, and another node's copy of an array might not have it.
  if (!images.sizes_may_vary()) {
    StoredImage first;
    read_stored(images, 0, Detail::kHeader, first);
    survey.format.height = first.layout.height;
    survey.format.width = first.layout.width;
  }
  const char* reason = given ? "as given"
                       : survey.range_is_inferred
                           ? "judged from a sample (--pixel-range overrides it)"
                           : "as the format defines it";
  opening.note(fmt::format("Pixels are {} from {:g} to {:g}, {}, and are kept at {} bits.",
                           survey.type.name(), survey.range.low, survey.range.high, reason,
                           survey.format.bits));
  return survey;
}

}  // namespace simclr
