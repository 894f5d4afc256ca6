// The run time's functions for devices and their memory, as far as the back end calls them.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "kernels/cuda/gpu.h"
#include "tests/cuda_on_cpu/device_memory.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/streams.h"

using namespace cuda_on_cpu;

namespace {

size_t total_bytes() { return static_cast<size_t>(settings().memory_megabytes) << 20; }
size_t free_bytes() { return total_bytes() - std::min(total_bytes(), allocated_device_bytes()); }

}  // namespace

bool simclr::cuda::is_kernel_module_loaded() { return settings().gpus > 0; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

const char* cudaGetErrorString(cudaError_t error) {
  static std::string text;
  text = error == cudaErrorLaunchFailure ? fault() : "error " + std::to_string(error);
  return text.c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  if (settings().gpus == 0) return cudaErrorNoDevice;
  *count = settings().gpus;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < settings().gpus ? status() : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (device < 0 || device >= settings().gpus) return cudaErrorInvalidDevice;
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "emulated GPU %d",
                settings().first_gpu + device);
  properties->uuid.bytes[0] = static_cast<char>(settings().first_gpu + device);
  properties->major = settings().capability / 10;
  properties->minor = settings().capability % 10;
  properties->multiProcessorCount = settings().multiprocessors;
  const MultiprocessorLimits limits = multiprocessor_limits();
  properties->maxThreadsPerMultiProcessor = limits.threads;
  properties->maxBlocksPerMultiProcessor = limits.blocks;
  properties->sharedMemPerMultiprocessor = limits.shared_bytes;
  properties->reservedSharedMemPerBlock = limits.reserved_shared_bytes;
  properties->l2CacheSize = 16 << 10;
  properties->totalGlobalMem = total_bytes();
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_bytes();
  *total = total_bytes();
  return status();
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (is_capturing()) return finish_everything();
  if (status() != cudaSuccess) return status();
  *data = bytes <= free_bytes() ? allocate_device(bytes) : nullptr;
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* data) {
  const cudaError_t result = finish_everything();
  free_device(data);
  return result;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (!is_device_memory(to, bytes)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
