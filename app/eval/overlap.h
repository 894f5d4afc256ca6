// Whether images that should be held out are also among the training images.
#pragma once

#include <string_view>

#include "app/cli/console.h"
#include "app/loader/labelled_images.h"
#include "app/runtime/world.h"

namespace simclr {

struct ImageSelection : Subset {
  std::string_view option;  // that named the data set
};

// Collective, with the same result on any number of ranks. Compares checksums of the pixels: of
// all images of a small set, and of a fixed random choice of a large one.
void warn_of_overlap(const World& world, Console& console, const ImageSelection& training,
                     const ImageSelection& held_out);

}  // namespace simclr
