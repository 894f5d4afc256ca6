#include "app/eval/device_matrix.h"

namespace simclr {
namespace {

void run_product(Backend& backend, const MatrixProduct& product) {
  backend.prepare(product);
  backend.run(product);
}

}  // namespace

Matrix DeviceBuffer::upload(std::span<const float> host, int columns) const {
  backend_.upload(std::as_writable_bytes(first(std::ssize(host))), std::as_bytes(host));
  return Matrix::dense(first(std::ssize(host)), columns);
}

void DeviceBuffer::download(std::span<float> host) const {
  backend_.download(std::as_writable_bytes(host), std::as_bytes(first(std::ssize(host))));
}

void multiply(Backend& backend, const Matrix& a, const Matrix& b, const Matrix& c) {
  run_product(backend, {a, b, false, 1, c});
}

void multiply_transposed(Backend& backend, const Matrix& a, const Matrix& b, const Matrix& c) {
  run_product(backend, {a, b, true, 1, c});
}

DeviceFeatures::DeviceFeatures(const Device& device, int64_t spare_bytes, const Features& features,
                               const DeviceBuffer& staging)
    : features_(features), staging_(staging), memory_(*device.backend) {
  for (const FeatureBlock& block : features.own) {
    const std::span values(const_cast<float*>(block.values.data()), block.values.size());
    if (!device.gpu) {
      resident_.push_back(Matrix::dense(values, features.width));  // products only read operands
      continue;
    }
    if (memory_.total_bytes() + std::ssize(std::as_bytes(values)) > spare_bytes) break;
    resident_.push_back(DeviceBuffer(memory_, std::ssize(values)).upload(values, features.width));
  }
}

Matrix DeviceFeatures::block(size_t number) const {
  if (number < resident_.size()) return resident_[number];
  return staging_.upload(features_.own[number].values, features_.width);
}

}  // namespace simclr
