// Labels in a file of their own.
#pragma once

#include <string>

#include "io/dataset/labels/labels.h"
#include "io/dataset/opening.h"

namespace simclr {

// From an array, a table or STL-10's bytes. `data` is the images' path and part, whose split is
// preferred.
StoredLabels read_label_file(const std::string& path, const std::string& part,
                             const StoredImages& images, const std::string& data, Opening& opening);

// The file beside this one that is named as its labels would be: y_train.npy for x_train.npy.
// Empty if there is none.
std::string find_label_file(const std::string& images_path);

}  // namespace simclr
