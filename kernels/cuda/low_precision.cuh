// A flat tensor of any activation type, for kernels in which the type only matters to one load or
// store. They need no instantiation for each type.
#pragma once

#include "kernels/cuda/group.cuh"
#include "kernels/tensor.h"

namespace simclr::cuda {

// Indices are multiples of 4.
struct LowPrecision {
  static LowPrecision of(const Tensor& tensor) { return {tensor.data, tensor.type}; }

  SIMCLR_DEVICE float4 load(int64_t index) const {
    if (type == DType::kF32) return load_four(static_cast<const float*>(data) + index);
    const uint2 words = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(data) + index);
    const float2 low = unpack(words.x);
    const float2 high = unpack(words.y);
    return {low.x, low.y, high.x, high.y};
  }

  SIMCLR_DEVICE void store(int64_t index, float4 values) const {
    if (type == DType::kF32) return store_four(static_cast<float*>(data) + index, values);
    if (type == DType::kF16) return store_four(static_cast<Half*>(data) + index, values);
    store_four(static_cast<Bf16*>(data) + index, values);
  }

  SIMCLR_DEVICE float2 unpack(uint32_t word) const {
    return type == DType::kF16 ? ptx::unpack(Half{}, word) : ptx::unpack(Bf16{}, word);
  }

  void* data;
  DType type;
};

}  // namespace simclr::cuda
