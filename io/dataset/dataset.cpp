#include "io/dataset/dataset.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "io/dataset/stored_images.h"
#include "io/image/resize.h"
#include "io/util/permutation.h"
#include "io/util/sample.h"
#include "io/util/text.h"

namespace simclr {
namespace {

// Part of every checkpoint: changing it would make earlier runs refuse their data.
constexpr int64_t kFingerprintImages = 32;

constexpr int64_t kReplacementAttempts = 64;

}  // namespace

int64_t Dataset::most_unreadable() const {
  if (policy_.most_unreadable >= 0) return policy_.most_unreadable;
  return std::max(size() / 100, std::min<int64_t>(size() / 10, 10));
}

std::string Dataset::description() const {
  const ImageFormat& images = format();
  const size_t classes = labels().class_names.size();
  return fmt::format(
      "{} images, {}, {}{}-bit, {}: {}", size(),
      images.mixed_sizes() ? "mixed sizes" : fmt::format("{}x{}", images.width, images.height),
      spec_.pixels.rgb ? "" : counted(images.channels, "channel") + ", ", images.bits,
      labels().values.empty() ? "no labels" : fmt::format("{} classes", classes), spec_.origin);
}

std::string Dataset::fingerprint() const {
  uLong sum = crc32_z(0, nullptr, 0);
  const auto add = [&sum](const void* bytes, size_t count) {
    sum = crc32_z(sum, static_cast<const Bytef*>(bytes), count);
  };
  Image image;
  std::vector<ReadWarning> ignored;
  for (const int64_t index : spread_sample(size(), kFingerprintImages)) {
    read(index, image, &ignored);
    const std::string shape =
        fmt::format("{} {} {}", image.format.height, image.format.width, image.format.bits);
    add(shape.data(), shape.size());
    add(image.pixels.data(), image.pixels.size());
  }
  return fmt::format("{}-{:08x}", size(), sum);
}

int64_t Dataset::read_or_replace(int64_t index, Image& image,
                                 std::vector<ReadWarning>& read_warnings) const {
  // Damage comes in runs, as from an interrupted copy, so the stand-ins are not neighbours.
  const Permutation stand_ins(size(), /*seed=*/index, /*epoch=*/0);
  int64_t candidate = index;
  for (int64_t attempt = 0;; ++attempt) {
    try {
      images_->read(candidate, image);
      return candidate;
    } catch (const InputError& error) {
      const bool is_unreadable = dynamic_cast<const UnreadableImage*>(&error) != nullptr ||
                                 (policy_.not_finite_is_unreadable &&
                                  dynamic_cast<const NotFiniteImage*>(&error) != nullptr);
      if (!is_unreadable || attempt == std::min(size(), kReplacementAttempts)) throw;
      read_warnings.push_back({ReadWarning::Kind::kReplaced, candidate, error.what()});
      candidate = stand_ins(attempt);
    }
  }
}

int64_t Dataset::read(int64_t index, Image& image, std::vector<ReadWarning>* read_warnings) const {
  if (index < 0 || index >= size()) {
    throw std::out_of_range(fmt::format("image {} of {}", index, size()));
  }
  if (read_warnings == nullptr) {
    images_->read(index, image);
    return index;
  }
  const int64_t used = read_or_replace(index, image, *read_warnings);
  if (image.clipped) {
    const PixelSpec& pixels = spec_.pixels;
    const PixelRange& range = pixels.scale(*image.clipped).range;
    read_warnings->push_back(
        {ReadWarning::Kind::kClipped, used,
         fmt::format(
             "{}: has values outside the pixel range{}, {:g} to {:g}, and "
             "they are clipped. Set --pixel-range LOW,HIGH.",
             images_->where(used),
             pixels.rgb ? "" : fmt::format(" of channel {}", pixels.bands[*image.clipped].channel),
             range.low, range.high)});
  }
  return used;
}

void Dataset::read(std::span<const int64_t> indices, std::span<std::byte> pixels,
                   std::vector<ReadWarning>* read_warnings) const {
  const int64_t bytes = format().bytes();
  if (format().mixed_sizes() || std::ssize(pixels) != std::ssize(indices) * bytes) {
    throw std::logic_error("the buffer is not the size of the images");
  }
  Image image;
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t used = read(indices[i], image, read_warnings);
    resize_crop(image, central_crop(image.format, format()), format(), format().width,
                pixels.subspan(i * bytes, bytes));
    if (read_warnings != nullptr && image.format != format()) {
      read_warnings->push_back(resized(used, image.format));
    }
  }
}

ReadWarning Dataset::resized(int64_t index, const ImageFormat& own, Resize how) const {
  constexpr std::string_view kDone[] = {"its centre is resized", "it is padded and resized",
                                        "it is squashed"};
  return {
      ReadWarning::Kind::kResized, index,
      fmt::format("{}: is {}x{}, and {} to the others' {}x{}.", images_->where(index), own.width,
                  own.height, kDone[static_cast<int>(how)], format().width, format().height)};
}

}  // namespace simclr
