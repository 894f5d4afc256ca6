// Images as their format holds them: any type, channel count and order of axes. Each reader gives
// these, and one conversion (conversion.h) makes them what the network takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/image/stored_image.h"

namespace simclr {

// Any number of threads may read at once.
class StoredImages {
 public:
  virtual ~StoredImages() = default;

  virtual int64_t size() const = 0;
  virtual bool sizes_may_vary() const = 0;

  // With kHeader an image file is not decoded. An UnreadableImage from here gives only the cause.
  virtual void read(int64_t index, Detail detail, StoredImage& image) const = 0;

  virtual std::string where(int64_t index) const = 0;
  virtual std::string name(int64_t /*index*/) const { return {}; }

  // What must be decompressed to reach one image, where that is far more than the image.
  virtual int64_t bytes_a_seek() const { return 0; }
};

using StoredImagesPointer = std::shared_ptr<const StoredImages>;

// One after the other.
StoredImagesPointer concatenate(std::vector<StoredImagesPointer> shards);

// Reads, and completes the message of an UnreadableImage with the image's place and the cure.
void read_stored(const StoredImages& images, int64_t index, Detail detail, StoredImage& image);

// Where an image keeps one channel of a data set whose images have `count`, if it has that one. A
// grey image gives each colour.
std::optional<int> place_of_channel(const StoredImage& image, int channel, int count);

class NotFiniteImage : public InputError {
 public:
  using InputError::InputError;
};

// Throws NotFiniteImage.
[[noreturn]] void refuse_not_finite(const StoredImages& images, int64_t index);

// For a file that is not as the description says, which rank 0 made from its own node's copy.
[[noreturn]] void refuse_other_copy(const std::string& where, const std::string& described,
                                    const std::string& found);

}  // namespace simclr
