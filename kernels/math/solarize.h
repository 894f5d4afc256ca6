#pragma once

#include "kernels/math/host_device.h"

namespace simclr {

// torchvision's solarize with a threshold of 0.5, on one value in 0..1.
SIMCLR_HOST_DEVICE float solarized(float value) { return value >= 0.5F ? 1.0F - value : value; }

}  // namespace simclr
