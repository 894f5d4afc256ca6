#pragma once

#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// For Storage::kTarMembers. The archive is opened when it is first read, and then stays open.
StoredImagesPointer open_tar_images(const ShardSpec& shard);

}  // namespace simclr
