#pragma once

#include "app/runtime/device.h"
#include "kernels/cuda/cuda_backend.h"

namespace simclr {

// The back end must outlive it.
TunableGpu make_tunable(const cuda::Gpu& gpu, cuda::CudaBackend& backend);

}  // namespace simclr
