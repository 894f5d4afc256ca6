#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "io/data/image.h"

namespace simclr {

// The images of one format. Any number of threads may read at once. A source of one size overrides
// read_pixels(), and one of mixed sizes read_image().
class ImageSource {
 public:
  ImageSource(int64_t size, const ImageFormat& format) : size_(size), format_(format) {}
  virtual ~ImageSource() = default;

  int64_t size() const { return size_; }
  const ImageFormat& format() const { return format_; }

  // `pixels` has format().bytes() bytes.
  virtual void read_pixels(int64_t index, std::span<std::byte> pixels) const;
  // The image gets format().bits, and its own size.
  virtual void read_image(int64_t index, Image& image) const;

  // The image's file name or key; empty where images have none.
  virtual std::string name(int64_t /*index*/) const { return {}; }

 private:
  int64_t size_;
  ImageFormat format_;
};

}  // namespace simclr
