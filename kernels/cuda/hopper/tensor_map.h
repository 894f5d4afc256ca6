#pragma once

#include <cuda.h>

#include "kernels/cuda/hopper/plan.h"

namespace simclr::cuda {

// For loads of one panel of a 16-bit NHWC tensor, under the 128-byte swizzle. A load takes a box of
// pixels whose rows and columns are `stride` apart.
CUtensorMap panel_map(const void* data, Shape shape, const PixelBoxes& boxes, int stride);

}  // namespace simclr::cuda
