// Takes the place of cuda_device.cpp and cuda_tuning.cpp in a build without CUDA.
#include "app/runtime/device.h"
#include "app/runtime/tuning_worker.h"

namespace simclr {

std::optional<std::string> why_no_gpu() { return "this program was built without CUDA"; }

bool has_unusable_gpu() { return false; }

Device open_cuda_device(const World& /*world*/, std::optional<DType> /*precision*/,
                        const CollectiveUse& /*use*/, const Warn& /*warn*/) {
  throw AgreedInputError(*why_no_gpu());
}

std::optional<std::string> gpu_libraries() { return std::nullopt; }

int serve_tuner() { return 1; }

}  // namespace simclr
