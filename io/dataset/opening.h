#pragma once

#include "io/dataset/dataset.h"
#include "io/dataset/labels/labels.h"
#include "io/dataset/open_context.h"
#include "io/dataset/stored_images.h"

namespace simclr {

struct Opening : OpenContext {
  OpenOptions options;
};

// One file's or one split's share of a data set.
struct Piece {
  StoredImagesPointer images;
  StoredLabels labels;
  std::string format;  // such as "HDF5"
};

}  // namespace simclr
