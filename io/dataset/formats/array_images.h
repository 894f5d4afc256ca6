// The ways in which a container's arrays hold images.
#pragma once

#include <memory>

#include "io/dataset/formats/container.h"
#include "io/util/name_list.h"
#include "io/dataset/stored_images.h"
#include "io/dataset/opening.h"

namespace simclr {

// The side of a square of this many pixels; 0 if there is none, or it is too small to be an image.
int64_t square_side(int64_t pixels);

// Arrays whose rows go with those of the images.
struct RowsOfImages {
  const ArrayInfo* images = nullptr;
  bool encoded = false;               // each row is a JPEG or PNG file
  const ArrayInfo* shapes = nullptr;  // [N, 2 or 3], for raw pixels of variable length
  const ArrayInfo* names = nullptr;
  RowRange range;
};

// One image a row.
StoredImagesPointer open_row_images(const Container& container, const RowsOfImages& arrays,
                                    Opening& opening);

// One image an array, raw or encoded.
StoredImagesPointer open_array_images(std::shared_ptr<const Container> container, NameList arrays,
                                      ChannelAxis axis);

}  // namespace simclr
