// The binary versions of STL-10, CIFAR-10 and CIFAR-100: records of one size, and no header.
#pragma once

#include <string>

#include "io/dataset/labels/labels.h"
#include "io/dataset/opening.h"

namespace simclr {

// CIFAR's own labels come with it: CIFAR-100's fine ones, unless --labels is "coarse".
Piece open_records(const std::string& path, Opening& opening);

// One byte an image, as in STL-10's train_y.bin.
StoredLabels read_byte_labels(const std::string& path, int64_t images);

}  // namespace simclr
