// gelu(u) = u Phi(u), where Phi(u) = (1 + erf(u / sqrt 2)) / 2, and its derivative.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace simclr::cuda {

// Phi within 2e-7, which is as close as 1 + erff() comes, in fewer instructions. The polynomial is
// a minimax fit of log2 Phi(-a), weighted by max(1, a) Phi(-a). It decreases for all a >= 0, so
// large arguments need no clamp, which would swallow NaN.
SIMCLR_DEVICE float normal_cdf(float u) {
  const float a = fabsf(u);
  float exponent = -2.3349437e-6F;
  exponent = exponent * a + 3.373775e-5F;
  exponent = exponent * a - 1.6129352e-4F;
  exponent = exponent * a - 1.9170434e-4F;
  exponent = exponent * a + 7.1268664e-3F;
  exponent = exponent * a - 5.2533615e-2F;
  exponent = exponent * a - 0.4591983F;
  exponent = exponent * a - 1.151106F;
  const float tail = ptx::ex2(exponent * a - 1.0F);
  return u < 0.0F ? tail : 1.0F - tail;
}

SIMCLR_DEVICE float normal_density(float u) {
  constexpr float kHalfLog2E = 0.72134752F;
  constexpr float kLog2SqrtTwoPi = 1.32574806F;
  return ptx::ex2(-kHalfLog2E * u * u - kLog2SqrtTwoPi);
}

struct Gelu {
  float value;
  float derivative;
};

SIMCLR_DEVICE Gelu gelu(float u) {
  const float cdf = normal_cdf(u);
  return {u * cdf, cdf + u * normal_density(u)};
}

}  // namespace simclr::cuda
