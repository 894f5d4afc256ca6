// A rank's hardware: a back end, and the collectives that work on its memory.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "app/comm/collectives.h"
#include "app/comm/world.h"
#include "kernels/backend.h"

namespace simclr {

struct Device {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Collectives> collectives;
  int64_t free_bytes = 0;  // that this rank may allocate on the back end
  int checks_passed = 0;   // of the self-test, which only a GPU takes
};

Device open_cpu_device(const World& world, int threads);

// Those below come from cuda_device.cpp, or from no_cuda_device.cpp in a build without CUDA.

// Why this rank has no GPU to use, or nothing if it has one. Does not communicate.
std::optional<std::string> why_no_gpu();

// Collective. Without a `precision`, picks the GPU's fastest. `norm_scope` is the one scope beside
// kWorld that sums will use. Mistakes of the launch are AgreedInputError, and a GPU that fails its
// self-test is an AgreedFailure.
Device open_cuda_device(const World& world, std::optional<DType> precision, Scope norm_scope);

// Their names and versions, in a build that uses any.
std::optional<std::string> gpu_libraries();

}  // namespace simclr
