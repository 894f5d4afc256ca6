#pragma once

#include <memory>
#include <stdexcept>

#include "app/runtime/collectives.h"
#include "kernels/cuda/cuda_backend.h"

namespace simclr {

// A failure that NCCL has reported to this rank.
class NcclError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Collective. The back end must outlive the result.
std::unique_ptr<Collectives> make_nccl_collectives(const World& world, cuda::CudaBackend& backend,
                                                   Scope norm_scope);

}  // namespace simclr
