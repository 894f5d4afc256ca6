// Batch norm's arithmetic for one channel. It is in double because E[y^2] - E[y]^2 cancels.
#pragma once

#include <cmath>

#include "kernels/math/host_device.h"

namespace simclr {

inline constexpr double kNormEpsilon = 1e-5;
inline constexpr double kNormMomentum = 0.1;

struct ChannelStatistics {
  float mean;
  float invstd;
  float scale;
  float shift;
};

SIMCLR_HOST_DEVICE ChannelStatistics finalize_channel(double sum, double sum_of_squares,
                                                      double count, float gamma, float beta,
                                                      float& running_mean,
                                                      float& running_variance) {
  const double mean = sum / count;
  const double difference = sum_of_squares / count - mean * mean;
  const double variance = difference < 0 ? 0 : difference;
  const double invstd = 1 / sqrt(variance + kNormEpsilon);
  const double scale = gamma * invstd;
  const double unbiased = variance * count / (count - 1);
  running_mean = static_cast<float>(running_mean + kNormMomentum * (mean - running_mean));
  running_variance =
      static_cast<float>(running_variance + kNormMomentum * (unbiased - running_variance));
  return {static_cast<float>(mean), static_cast<float>(invstd), static_cast<float>(scale),
          static_cast<float>(beta - mean * scale)};
}

// dy = scale * g + slope * (y - mean) + offset
struct ChannelBackward {
  float slope;
  float offset;
};

SIMCLR_HOST_DEVICE ChannelBackward backward_channel(double sum_g, double sum_gy, double count,
                                                    double invstd, double scale) {
  return {static_cast<float>(-scale * invstd * invstd * sum_gy / count),
          static_cast<float>(-scale * sum_g / count)};
}

}  // namespace simclr
