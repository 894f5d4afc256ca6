#pragma once

#include <string>

#include "io/data/name_list.h"
#include "io/data/stored_images.h"

namespace simclr {

// The JPEG and PNG files at root + name.
StoredImagesPointer open_image_files(std::string root, NameList names);

}  // namespace simclr
