// Which rows of the contrastive loss are positives of each other.
#pragma once

#include <cstdint>

#include "kernels/math/host_device.h"

namespace simclr {

// The label of the row's image or, if it has none, a negative number that no other image has.
// `labels` may be null.
SIMCLR_HOST_DEVICE int32_t class_of(const int32_t* labels, int row) {
  const int image = row / 2;
  return labels != nullptr && labels[image] >= 0 ? labels[image] : ~image;
}

}  // namespace simclr
