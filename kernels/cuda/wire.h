// Gradients on their way to and from other ranks as bf16. Counts are multiples of 8.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

namespace simclr::cuda {

void start_rounding(cudaStream_t stream, std::span<const float> values, std::span<uint16_t> wire);
void start_widening(cudaStream_t stream, std::span<const uint16_t> wire, std::span<float> values);

}  // namespace simclr::cuda
