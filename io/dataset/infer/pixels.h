#pragma once

#include "io/dataset/opening.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// What a fixed sample says about a whole data set.
struct Survey {
  ImageFormat format;
  ElementType type;  // the deepest in the sample
  PixelRange range;  // of that type
  bool range_is_inferred = false;
};

// One process reads the sample, for all.
Survey survey_images(const StoredImages& images, Opening& opening);

// Reads, and completes the message of an UnreadableImage with the image's place and the cure.
void read_stored(const StoredImages& images, int64_t index, Detail detail, StoredImage& image);

[[noreturn]] void refuse_not_finite(const StoredImages& images, int64_t index);

}  // namespace simclr
