#include "io/image/png_writer.h"

#include <fmt/format.h>
#include <png.h>

#include <stdexcept>
#include <string>

#include "io/util/atomic_file.h"

namespace simclr {

std::string encode_png(std::span<const uint8_t> pixels, int height, int width) {
  if (std::ssize(pixels) != int64_t{3} * height * width) {
    throw std::logic_error("the pixels do not fill the PNG");
  }
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width),
                  .height = static_cast<png_uint_32>(height),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string encoded(size, '\0');
  if (png_image_write_to_memory(&image, encoded.data(), &size, /*convert_to_8_bit=*/0,
                                pixels.data(), /*row_stride=*/0, /*colormap=*/nullptr) == 0) {
    throw std::runtime_error(fmt::format("cannot encode a PNG: {}", image.message));
  }
  encoded.resize(size);
  return encoded;
}

void write_png(const std::filesystem::path& path, std::span<const uint8_t> pixels, int height,
               int width) {
  write_atomically(path, encode_png(pixels, height, width));
}

}  // namespace simclr
