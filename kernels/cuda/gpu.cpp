#include "kernels/cuda/gpu.h"

#include "kernels/cuda/queue.h"
#include "kernels/cuda/runtime.h"

namespace simclr::cuda {
namespace {

constexpr int kTuring = 75;
constexpr int kAmpere = 80;

std::string in_hexadecimal(const cudaUUID_t& uuid) {
  std::string text;
  for (const char byte : uuid.bytes) {
    text += "0123456789abcdef"[byte >> 4 & 0xF];
    text += "0123456789abcdef"[byte & 0xF];
  }
  return text;
}

// The architecture for which the code that CUDA would run on this GPU was compiled: 0 if the build
// has none that it can load. A GPU that cannot be opened has no answer, and fails where it is used.
std::optional<int> code_architecture(const Gpu& gpu) {
  if (cudaSetDevice(gpu.index) != cudaSuccess) return std::nullopt;
  cudaFuncAttributes attributes{};
  switch (cudaFuncGetAttributes(&attributes, any_kernel())) {
    case cudaSuccess:
      return attributes.ptxVersion;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    // Only PTX would do, and this driver cannot compile it.
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return 0;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<std::string> why_no_gpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return std::nullopt;
  if (status == cudaSuccess || status == cudaErrorNoDevice) return "no GPU is visible";
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "there is no NVIDIA driver";
  if (status == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver supports CUDA " + std::to_string(driver / 1000) +
           ", but this program was built with CUDA " + std::to_string(CUDART_VERSION / 1000);
  }
  return std::string("CUDA cannot start: ") + cudaGetErrorString(status);
}

bool has_unusable_gpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  // The toolkit's stub of libcuda is for linking, and is no driver.
  if (status == cudaSuccess || status == cudaErrorNoDevice || status == cudaErrorStubLibrary) {
    return false;
  }
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return driver != 0 && is_kernel_module_loaded();
}

int gpu_count() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "counting GPUs");
  return count;
}

Gpu describe_gpu(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading a GPU's properties");
  return {index,
          properties.name,
          in_hexadecimal(properties.uuid),
          10 * properties.major + properties.minor,
          properties.multiProcessorCount,
          properties.totalGlobalMem,
          {properties.maxThreadsPerMultiProcessor, properties.maxBlocksPerMultiProcessor,
           static_cast<int>(properties.sharedMemPerMultiprocessor),
           static_cast<int>(properties.reservedSharedMemPerBlock)},
          static_cast<size_t>(properties.l2CacheSize)};
}

std::optional<std::string> why_unfit(const Gpu& gpu, std::optional<DType> precision) {
  const std::string named = gpu.name + " (sm_" + std::to_string(gpu.capability) + ")";
  if (gpu.capability < kTuring) {
    return "the " + named + " is older than Turing (sm_75); use a newer GPU or --device cpu";
  }
  if (precision == DType::kBF16 && gpu.capability < kAmpere) {
    return "the " + named + " has no bf16; use --precision auto or fp16";
  }
  const std::optional<int> built = code_architecture(gpu);
  const std::string rebuild =
      "; rebuild with -DCMAKE_CUDA_ARCHITECTURES=" + std::to_string(gpu.capability);
  if (built == 0) return "this build has no code that the " + named + " can load" + rebuild;
  // In code for Turing, each kernel for Ampere is only a trap.
  if (built && *built < kAmpere && gpu.capability >= kAmpere && precision != DType::kF16) {
    return "the " + named + " would run this build's code for sm_" + std::to_string(*built) +
           ", which has only the fp16 kernels" + rebuild + ", or use --precision fp16";
  }
  return std::nullopt;
}

Target target_for(const Gpu& gpu, std::optional<DType> precision) {
  const DType type = precision.value_or(gpu.capability < kAmpere ? DType::kF16 : DType::kBF16);
  const int built = code_architecture(gpu).value_or(0);
  return {type, built != 0 ? built : gpu.capability, gpu.multiprocessors, gpu.limits};
}

}  // namespace simclr::cuda
