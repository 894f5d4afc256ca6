#pragma once

#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// For Storage::kTarMembers. `position` is the shard's among those of its data set. The first
// archives stay open once they are read. So that there may be any number, those beyond a quarter of
// the limit on open files are opened for each image.
StoredImagesPointer open_tar_images(const ShardSpec& shard, size_t position);

}  // namespace simclr
