#include "tests/cuda_on_cpu/tma.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "tests/cuda_on_cpu/block_races.h"
#include "tests/cuda_on_cpu/device_memory.h"
#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/wgmma.h"

namespace cuda_on_cpu {
namespace {

constexpr int kRank = 4;
constexpr int kElementBytes = 2;
constexpr uint32_t kRowBytes = SharedMemory::kTmaRowBytes;

// Dimensions start with the innermost.
struct TensorMap {
  const std::byte* data;
  std::array<int64_t, kRank> sizes;
  std::array<int64_t, kRank> strides;  // in bytes
  std::array<int, kRank> counts;       // of the elements that a load takes
  std::array<int, kRank> steps;
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

// The limits are those that cuda.h states for cuTensorMapEncodeTiled.
CUresult encode(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* data,
                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                const cuuint32_t* steps, CUtensorMapInterleave interleave,
                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                CUtensorMapFloatOOBfill fill) {
  if (type != CU_TENSOR_MAP_DATA_TYPE_UINT16 || rank != kRank ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || swizzle != CU_TENSOR_MAP_SWIZZLE_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE || box[0] * kElementBytes != kRowBytes ||
      steps[0] != 1) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (reinterpret_cast<uintptr_t>(data) % kChunkBytes != 0) return CUDA_ERROR_INVALID_VALUE;
  TensorMap map{static_cast<const std::byte*>(data)};
  for (int i = 0; i < kRank; ++i) {
    map.sizes[i] = static_cast<int64_t>(sizes[i]);
    map.strides[i] = i == 0 ? kElementBytes : static_cast<int64_t>(strides[i - 1]);
    const bool is_valid_stride =
        i == 0 || (map.strides[i] % kChunkBytes == 0 && map.strides[i] < int64_t{1} << 40 &&
                   map.strides[i] >= map.strides[i - 1] * map.sizes[i - 1]);
    if (sizes[i] == 0 || sizes[i] > uint64_t{1} << 32 || !is_valid_stride || box[i] == 0 ||
        box[i] > 256 || steps[i] == 0 || steps[i] > 8) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    map.steps[i] = static_cast<int>(steps[i]);
    map.counts[i] = static_cast<int>((box[i] + steps[i] - 1) / steps[i]);
  }
  std::memcpy(out, &map, sizeof map);
  return CUDA_SUCCESS;
}

std::byte* start_copy(uint32_t offset, int bytes, uint32_t mbarrier) {
  return shared_memory().start_tma_write(static_cast<int>(threadIdx.x) / kLanes, offset, bytes,
                                         mbarrier_complete_tx(mbarrier, bytes));
}

void read(std::byte* to, const void* source, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(source) % kChunkBytes != 0) fail_kernel("misaligned copy source");
  if (!is_device_memory(source, bytes)) fail_kernel("a TMA copy overruns a device allocation");
  block_races.note(Access::kRead, source, bytes);
  std::memcpy(to, source, bytes);
}

cudaError_t find_function(const char* name, void** function) {
  const bool exists = std::string_view(name) == "cuTensorMapEncodeTiled";
  *function = exists ? reinterpret_cast<void*>(&encode) : nullptr;
  return cudaSuccess;
}

}  // namespace

void tma_load_4d(uint32_t offset, const CUtensorMap& encoded, const std::array<int, 4>& corner,
                 uint32_t mbarrier) {
  TensorMap map;
  std::memcpy(&map, &encoded, sizeof map);
  if (corner[0] < 0) fail_kernel("a box that starts before its rows is not emulated");
  const int rows = map.counts[1] * map.counts[2] * map.counts[3];
  const int64_t inside = std::clamp<int64_t>(map.sizes[0] - corner[0], 0, map.counts[0]);
  std::byte* to = start_copy(offset, rows * static_cast<int>(kRowBytes), mbarrier);
  for (int row = 0; row < rows; ++row) {
    bool exists = inside > 0;
    int64_t first = int64_t{corner[0]} * kElementBytes;
    for (int i = 1, rest = row; i < kRank; rest /= map.counts[i++]) {
      const int at = corner[i] + rest % map.counts[i] * map.steps[i];
      exists = exists && at >= 0 && at < map.sizes[i];
      first += at * map.strides[i];
    }
    std::array<std::byte, kRowBytes> values{};
    if (exists) read(values.data(), map.data + first, inside * kElementBytes);
    const size_t permutation = ((kSharedStart + offset) / kRowBytes + row) % 8;
    for (size_t chunk = 0; chunk < kRowBytes / kChunkBytes; ++chunk) {
      std::memcpy(to + size_t{kRowBytes} * row + (chunk ^ permutation) * kChunkBytes,
                  &values[chunk * kChunkBytes], kChunkBytes);
    }
  }
}

void tma_load_bytes(uint32_t offset, const void* source, int bytes, uint32_t mbarrier) {
  read(start_copy(offset, bytes, mbarrier), source, bytes);
}

}  // namespace cuda_on_cpu

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

#if CUDART_VERSION >= 13000
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  return cuda_on_cpu::find_function(name, function);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*result*/) {
  return cuda_on_cpu::find_function(name, function);
}
#endif

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
