// Single values of the activation type, for the small matrices.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace simclr::cuda {

SIMCLR_DEVICE float load_one(const float* from) { return *from; }

template <class Element>
SIMCLR_DEVICE float load_one(const Element* from) {
  return ptx::unpack(Element{}, from->bits).x;
}

// These two return the value as it was stored.
SIMCLR_DEVICE float store_one(float* to, float value) { return *to = value; }

template <class Element>
SIMCLR_DEVICE float store_one(Element* to, float value) {
  const uint32_t word = ptx::pack(Element{}, value, 0.0F);
  to->bits = static_cast<uint16_t>(word);
  return ptx::unpack(Element{}, word).x;
}

}  // namespace simclr::cuda
