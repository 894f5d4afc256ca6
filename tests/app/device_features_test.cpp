#include <gtest/gtest.h>

#include <numeric>

#include "app/eval/device_matrix.h"
#include "kernels/cpu/backend.h"

namespace simclr {
namespace {

// The CPU back end stands in for a GPU, so that the test can read the blocks.
TEST(DeviceFeatures, BlocksThatDoNotFitPassThroughTheStagingBuffer) {
  constexpr int kWidth = 8;
  constexpr int64_t kBlockBytes = sizeof(float) * 4 * kWidth;
  Device device{make_cpu_backend(1)};
  device.gpu.emplace();
  Features features{10, kWidth, 4};
  for (const int first : {0, 4, 8}) {
    const size_t rows = std::min(4, 10 - first);
    FeatureBlock block{first, std::vector<float>(rows * kWidth), std::vector<int32_t>(rows)};
    std::iota(block.values.begin(), block.values.end(), first * kWidth);
    features.own.push_back(block);
  }
  Memory memory(*device.backend);
  const DeviceBuffer staging(memory, DeviceFeatures::staging_floats(device, 4, kWidth));
  for (const size_t resident : {0, 1, 3}) {
    const DeviceFeatures blocks(device, resident * kBlockBytes + 70, features, staging);
    for (const size_t number : {2, 0, 1, 2}) {
      const Matrix block = blocks.block(number);
      EXPECT_EQ(block.data == staging.first(1).data(), number >= resident);
      EXPECT_EQ(std::vector(block.data, block.data + block.rows * block.stride),
                features.own[number].values);
    }
  }
}

}  // namespace
}  // namespace simclr
