#pragma once

#include <cstdint>
#include <string>

#include "io/image/image.h"
#include "io/image/stored_image.h"

namespace simclr {

// What a Dataset reads from. Any number of threads may read at once.
class ImageSource {
 public:
  ImageSource(int64_t size, const ImageFormat& format, bool sizes_may_vary = false)
      : size_(size), format_(format), sizes_may_vary_(sizes_may_vary) {}
  virtual ~ImageSource() = default;

  int64_t size() const { return size_; }
  const ImageFormat& format() const { return format_; }
  bool sizes_may_vary() const { return sizes_may_vary_; }

  // The image gets format().bits, and its own size.
  virtual void read(int64_t index, Image& image) const = 0;

  // The image's file name or key; empty where images have none.
  virtual std::string name(int64_t /*index*/) const { return {}; }
  // For messages.
  virtual std::string where(int64_t index) const { return "image " + std::to_string(index); }

 private:
  int64_t size_;
  ImageFormat format_;
  bool sizes_may_vary_;
};

}  // namespace simclr
