#pragma once

#include <memory>

#include "io/dataset/image_source.h"
#include "io/dataset/opening.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// Stored images as 8- or 16-bit RGB. Size, depth and range are worked out here, once, from a fixed
// sample, and noted in `opening`.
std::shared_ptr<const ImageSource> convert_to_rgb(StoredImagesPointer stored, Opening& opening);

}  // namespace simclr
