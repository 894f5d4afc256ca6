// Reads a tensor of any activation type into floats on the host.
#pragma once

#include <bit>
#include <cmath>
#include <vector>

#include "kernels/backend.h"

namespace simclr {

inline float widen(uint16_t bits, DType type) {
  if (type == DType::kBF16) return std::bit_cast<float>(uint32_t{bits} << 16);
  // An fp16's exponent and fraction, placed in an fp32, are the same number times 2^-112.
  const float size = std::bit_cast<float>((bits & 0x7FFFU) << 13) * 0x1p112F;
  if (size > 65504) return NAN;
  return (bits & 0x8000U) != 0 ? -size : size;
}

// Waits for the back end's queue. An infinite fp16 comes back as NaN.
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
