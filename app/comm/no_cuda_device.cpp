// Takes the place of cuda_device.cpp in a build without CUDA.
#include "app/comm/device.h"

namespace simclr {

std::optional<std::string> why_no_gpu() { return "this program was built without CUDA"; }

Device open_cuda_device(const World& /*world*/, std::optional<DType> /*precision*/,
                        Scope /*norm_scope*/) {
  throw AgreedInputError(*why_no_gpu());
}

std::optional<std::string> gpu_libraries() { return std::nullopt; }

}  // namespace simclr
