#pragma once

#include <memory>

#include "app/comm/collectives.h"
#include "kernels/cuda/cuda_backend.h"

namespace simclr {

// Collective. The back end must outlive the result.
std::unique_ptr<Collectives> make_nccl_collectives(const World& world, cuda::CudaBackend& backend,
                                                   Scope norm_scope);

}  // namespace simclr
