// Matrices of the host as operands of the device's fp32 product.
#pragma once

#include "app/eval/feature_reader.h"

namespace simclr {

// A cache line of values after each row keeps rows of a power of two out of the same cache sets.
inline constexpr int kRowPadding = 16;

// Device memory that holds one dense matrix at a time, of up to `floats` values.
class DeviceBuffer {
 public:
  DeviceBuffer(Memory& memory, int64_t floats)
      : backend_(memory.backend()), values_(memory.array<float>(Use::kLoss, floats)) {}

  std::span<float> first(int64_t count) const { return values_.first(count); }
  // Its rows are padded to a multiple of 8 values.
  Matrix matrix(int rows, int columns) const {
    return {values_.data(), rows, columns, padded_channels(columns)};
  }

  // `columns` is a multiple of 8.
  Matrix upload(std::span<const float> host, int columns) const;
  // Waits for the device.
  void download(std::span<float> host) const;

 private:
  Backend& backend_;
  std::span<float> values_;
};

// Queues c = a b, or a b^T.
void multiply(Backend& backend, const Matrix& a, const Matrix& b, const Matrix& c);
void multiply_transposed(Backend& backend, const Matrix& a, const Matrix& b, const Matrix& c);

// This rank's blocks of features. A CPU uses them where they are. A GPU keeps as many as fit in
// `spare_bytes`, and each other one passes through `staging` whenever it is used.
class DeviceFeatures {
 public:
  // The values that `staging` must hold.
  static int64_t staging_floats(const Device& device, int64_t block_rows, int width) {
    return device.gpu ? block_rows * width : kChannelMultiple;
  }

  DeviceFeatures(const Device& device, int64_t spare_bytes, const Features& features,
                 const DeviceBuffer& staging);

  // Valid until the next call.
  Matrix block(size_t number) const;

 private:
  const Features& features_;
  const DeviceBuffer& staging_;
  Memory memory_;
  std::vector<Matrix> resident_;
};

}  // namespace simclr
