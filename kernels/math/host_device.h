#pragma once

// Marks a scalar formula that both back ends compile. It is always inlined, so that the CPU's
// loops vectorise across it.
#ifdef __CUDACC__
#define SIMCLR_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SIMCLR_HOST_DEVICE inline __attribute__((always_inline))
#endif
