#include "kernels/cuda/hopper/tensor_map.h"

#include <array>
#include <stdexcept>
#include <string>

#include "kernels/cuda/runtime.h"

namespace simclr::cuda {
namespace {

// Through the run time, so that the program still starts where there is no libcuda.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault), kName);
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault), kName);
#endif
  if (function == nullptr) throw std::runtime_error(std::string("the driver has no ") + kName);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap panel_map(const void* data, Shape shape, const PixelBoxes& boxes, int stride) {
  static const auto encode = find_encoder();
  const auto wide = [](int size) { return static_cast<cuuint64_t>(size); };
  const auto step = static_cast<cuuint32_t>(stride);
  const cuuint64_t pixel_bytes = sizeof(Half) * shape.c;
  const std::array sizes{wide(shape.c), wide(shape.w), wide(shape.h), wide(shape.n)};
  const std::array strides{pixel_bytes, pixel_bytes * shape.w, pixel_bytes * shape.w * shape.h};
  const std::array<cuuint32_t, 4> box{kPanelChannels, step << boxes.width_log2,
                                      step << boxes.height_log2,
                                      static_cast<cuuint32_t>(boxes.images)};
  const std::array<cuuint32_t, 4> steps{1, step, step, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), const_cast<void*>(data),
             sizes.data(), strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B,
             shape.c > kPanelChannels ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                      : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA refuses a tensor map, with error " + std::to_string(result));
  }
  return map;
}

}  // namespace simclr::cuda
