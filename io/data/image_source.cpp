#include "io/data/image_source.h"

#include <stdexcept>

namespace simclr {

void ImageSource::read_pixels(int64_t /*index*/, std::span<std::byte> /*pixels*/) const {
  throw std::logic_error("images of mixed sizes are read one at a time");
}

void ImageSource::read_image(int64_t index, Image& image) const {
  image.resize(format_);
  read_pixels(index, image.pixels);
}

}  // namespace simclr
