#pragma once

#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

StoredImagesPointer open_image_files(const ShardSpec& shard);

}  // namespace simclr
