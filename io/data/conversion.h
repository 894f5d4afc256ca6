#pragma once

#include <memory>

#include "io/data/image_source.h"
#include "io/data/opening.h"
#include "io/data/stored_images.h"

namespace simclr {

// Stored images as 8- or 16-bit RGB. Size, depth and range are worked out here, once, from a fixed
// sample, and noted in `opening`.
std::shared_ptr<const ImageSource> convert_to_rgb(StoredImagesPointer stored, Opening& opening);

}  // namespace simclr
