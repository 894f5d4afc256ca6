// The GPUs that this process can see.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "kernels/cuda/target.h"

namespace simclr::cuda {

struct Gpu {
  int index = 0;  // among the visible ones
  std::string name;
  std::string uuid;
  int capability = 0;  // 75 for sm_75
  int multiprocessors = 0;
  size_t memory_bytes = 0;
  MultiprocessorLimits limits;
  size_t l2_bytes = 0;
};

// Why there is no GPU to use, or nothing if there is one.
std::optional<std::string> why_no_gpu();

// NVIDIA's module loads only on a host with a GPU. A login node often has just its libraries.
bool is_kernel_module_loaded();

// Whether an NVIDIA driver is running but CUDA cannot start with it, as when it is too old.
bool has_unusable_gpu();

int gpu_count();
Gpu describe_gpu(int index);

// Why the GPU cannot run this build at that precision, and the cure; or nothing if it can. Makes it
// the calling thread's device.
std::optional<std::string> why_unfit(const Gpu& gpu, std::optional<DType> precision);

// Without a `precision`, the GPU's fastest. Makes it the calling thread's device.
Target target_for(const Gpu& gpu, std::optional<DType> precision);

}  // namespace simclr::cuda
