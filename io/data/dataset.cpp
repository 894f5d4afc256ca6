#include "io/data/dataset.h"

#include <fmt/core.h>
#include <zlib.h>

#include <stdexcept>
#include <utility>

#include "io/data/sample.h"

namespace simclr {
namespace {

// Part of every checkpoint: changing it would make earlier runs refuse their data.
constexpr int64_t kFingerprintImages = 64;

void check_index(int64_t index, int64_t size) {
  if (index < 0 || index >= size) {
    throw std::out_of_range(fmt::format("image {} of {}", index, size));
  }
}

}  // namespace

Dataset::Dataset(Contents contents) : contents_(std::move(contents)) {}

std::string Dataset::description() const {
  const ImageFormat& images = format();
  const size_t classes = labels().class_names.size();
  return fmt::format(
      "{} images, {}, {}-bit, {}: {}", size(),
      images.mixed_sizes() ? "mixed sizes" : fmt::format("{}x{}", images.width, images.height),
      images.bits, labels().values.empty() ? "no labels" : fmt::format("{} classes", classes),
      contents_.origin);
}

std::string Dataset::fingerprint() const {
  uLong sum = crc32_z(0, nullptr, 0);
  const auto add = [&sum](const void* bytes, size_t count) {
    sum = crc32_z(sum, static_cast<const Bytef*>(bytes), count);
  };
  Image image;
  for (const int64_t index : spread_sample(size(), kFingerprintImages)) {
    read(index, image);
    const std::string shape =
        fmt::format("{} {} {}", image.format.height, image.format.width, image.format.bits);
    add(shape.data(), shape.size());
    add(image.pixels.data(), image.pixels.size());
  }
  return fmt::format("{}-{:08x}", size(), sum);
}

void Dataset::read(std::span<const int64_t> indices, std::span<std::byte> pixels) const {
  const int64_t bytes = format().bytes();
  if (std::ssize(pixels) != std::ssize(indices) * bytes) {
    throw std::logic_error("the buffer is not the size of the images");
  }
  for (size_t i = 0; i < indices.size(); ++i) {
    check_index(indices[i], size());
    contents_.images->read_pixels(indices[i], pixels.subspan(i * bytes, bytes));
  }
}

void Dataset::read(int64_t index, Image& image) const {
  check_index(index, size());
  contents_.images->read_image(index, image);
}

}  // namespace simclr
