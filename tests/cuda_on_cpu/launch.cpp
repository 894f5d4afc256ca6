#include "tests/cuda_on_cpu/launch.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>

#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/streams.h"

namespace cuda_on_cpu {
namespace {

struct Kernel {
  const char* name;
  Binder bind;
  int most_threads;
  int least_blocks;
};

std::map<const void*, Kernel>& kernels() {
  static std::map<const void*, Kernel> all;
  return all;
}

int count_no_ops(const void* function) {
#ifdef __x86_64__
  constexpr uint8_t kNoOp = 0x90;
  constexpr uint32_t kLandingPad = 0xFA1E0FF3;  // endbr64
#else
  constexpr uint32_t kNoOp = 0xD503201F;
  constexpr uint32_t kLandingPad = 0xD503245F;  // bti c
#endif
  const auto* code = static_cast<const char*>(function);
  if (std::memcmp(code, &kLandingPad, sizeof kLandingPad) == 0) code += sizeof kLandingPad;
  int count = 0;
  while (std::memcmp(code + count * sizeof kNoOp, &kNoOp, sizeof kNoOp) == 0) ++count;
  return count;
}

// cudaSuccess if CUDA has code of this kernel for the GPU.
cudaError_t load(const void* kernel) {
  if (!kernels().contains(kernel)) return cudaErrorInvalidDeviceFunction;
  const int built = code_architecture();
  const int gpu = settings().capability;
  const bool runs = built <= gpu && (built / 10 == gpu / 10 || settings().built_with_ptx != 0);
  return runs ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

// In code without wgmma, its weight gradient admits a single warp. The host compiles it only once.
int threads_allowed(const Kernel& kernel) {
  return std::strstr(kernel.name, "wgmma_weight") != nullptr && !code_has_wgmma()
             ? kLanes
             : kernel.most_threads;
}

int shared_bytes_allowed(const void* kernel) {
  const auto asked = shared_bytes_asked_for().find(kernel);
  return asked != shared_bytes_asked_for().end() ? asked->second : kSharedBytesWithoutAsking;
}

}  // namespace

void register_kernel(const void* kernel, const char* description, Binder bind) {
  std::string name = std::strstr(description, "kKernel = ") + std::strlen("kKernel = ");
  name.pop_back();
  for (const std::string noise : {"simclr::cuda::", "{anonymous}::"}) {
    for (size_t at = 0; (at = name.find(noise)) != std::string::npos;) name.erase(at, noise.size());
  }
  const int no_ops = count_no_ops(kernel);
  kernels()[kernel] = {record().launches.try_emplace(name, 0).first->first.c_str(), bind,
                       no_ops == 0 ? kMostThreads : no_ops % kNoOpsPerBlock * kLanes,
                       no_ops / kNoOpsPerBlock};
}

}  // namespace cuda_on_cpu

using namespace cuda_on_cpu;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  if (load(kernel) != cudaSuccess) return load(kernel);
  *attributes = {};
  attributes->ptxVersion = code_architecture();
  attributes->maxThreadsPerBlock = threads_allowed(kernels().at(kernel));
  attributes->maxDynamicSharedSizeBytes = shared_bytes_allowed(kernel);
  return status();
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (load(kernel) != cudaSuccess) return load(kernel);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize ||
      value > multiprocessor_limits().shared_bytes_of_a_block()) {
    return cudaErrorInvalidValue;
  }
  if (!settings().drops_shared_memory_opt_in) shared_bytes_asked_for()[kernel] = value;
  return status();
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* address,
                                void** arguments) {
  if (load(address) != cudaSuccess) return load(address);
  const Kernel& kernel = kernels().at(address);
  const dim3 grid = config->gridDim;
  const auto threads = static_cast<int>(config->blockDim.x);
  const auto shared_bytes = static_cast<int>(config->dynamicSmemBytes);
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || grid.x > 0x7FFFFFFF || grid.y > 0xFFFF ||
      grid.z > 0xFFFF || threads <= 0 || threads > kMostThreads) {
    return cudaErrorInvalidConfiguration;
  }
  // The executor knows only rows of whole warps, and no attribute of a launch.
  if (threads % kLanes != 0 || config->blockDim.y * config->blockDim.z != 1 ||
      config->numAttrs != 0) {
    return cudaErrorNotSupported;
  }
  if (threads > threads_allowed(kernel)) return cudaErrorLaunchOutOfResources;
  if (shared_bytes > shared_bytes_allowed(address)) return cudaErrorInvalidValue;

  record().sizes[kernel.name] = {int64_t{grid.x} * grid.y * grid.z, threads, shared_bytes,
                                 kernel.least_blocks};
  const auto is_named = [&](const std::string& part) {
    return !part.empty() && std::strstr(kernel.name, part.c_str()) != nullptr;
  };
  if (is_named(settings().skipped_kernel)) return status();
  if (is_named(settings().faulting_kernel))
    return enqueue(config->stream, [] { report_fault("a planted illegal address"); });
  if (is_named(settings().hanging_kernel)) {
    return enqueue(config->stream, [] {
      prctl(PR_SET_NAME, "planted hang");  // for a test to wait for
      while (true) pause();
    });
  }
  return enqueue(config->stream, [launch = KernelLaunch{kernel.name, grid, threads, shared_bytes,
                                                        kernel.bind(address, arguments)}] {
    ++record().launches.at(launch.name);
    run_kernel(launch);
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
