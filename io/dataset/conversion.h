#pragma once

#include <memory>

#include "io/dataset/image_source.h"
#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// Stored images as 8- or 16-bit RGB, or as the chosen channels.
std::shared_ptr<const ImageSource> convert_images(StoredImagesPointer stored,
                                                  const PixelSpec& pixels);

}  // namespace simclr
