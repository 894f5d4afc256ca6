// Reads a tensor of any activation type into floats on the host.
#pragma once

#include <vector>

#include "kernels/backend.h"
#include "kernels/math/bfloat.h"
#include "kernels/math/half.h"

namespace simclr {

inline float widen(uint16_t bits, DType type) {
  return type == DType::kBF16 ? from_bf16(bits) : from_fp16(bits);
}

// Waits for the back end's queue.
inline std::vector<float> download_as_floats(Backend& backend, const Tensor& tensor) {
  std::vector<float> values(tensor.shape.elements());
  if (tensor.type == DType::kF32) {
    backend.download(std::as_writable_bytes(std::span(values)), tensor.bytes());
    return values;
  }
  std::vector<uint16_t> bits(values.size());
  backend.download(std::as_writable_bytes(std::span(bits)), tensor.bytes());
  for (size_t i = 0; i < bits.size(); ++i) values[i] = widen(bits[i], tensor.type);
  return values;
}

}  // namespace simclr
