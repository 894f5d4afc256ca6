#pragma once

#include <string>

#include "io/util/name_list.h"
#include "io/dataset/stored_images.h"

namespace simclr {

// The JPEG and PNG files at root + name.
StoredImagesPointer open_image_files(std::string root, NameList names);

}  // namespace simclr
