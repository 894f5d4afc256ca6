// The ways in which a container's arrays hold images.
#pragma once

#include "io/dataset/formats/container.h"
#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// Throws InputError if the file is not a container.
std::shared_ptr<const Container> open_container(const std::string& path);

// For messages.
std::string describe_arrays(const std::vector<const ArrayInfo*>& arrays);

// One image per row.
StoredImagesPointer open_row_images(const ShardSpec& shard, OpenContext& context);

// One image per array, of one file or of a file each.
StoredImagesPointer open_array_images(const ShardSpec& shard);

}  // namespace simclr
