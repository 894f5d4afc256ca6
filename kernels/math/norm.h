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

// The same with the sums divided by the count already, since most GPUs divide doubles very slowly.
SIMCLR_HOST_DEVICE ChannelBackward backward_channel_of_means(double mean_g, double mean_gy,
                                                             double invstd, double scale) {
  return {static_cast<float>(-scale * invstd * invstd * mean_gy),
          static_cast<float>(-scale * mean_g)};
}

// For a norm whose y is not stored, about one rank's own mean of y:
// dy = scale * (g - mean_g) + slope * (y - own mean) + drift
struct FusedFilter {
  float scale;
  float mean_g;
  float slope;
  float drift;

  // From this rank's sums of g * x, of (y - own mean) * (x - own mean), and of x.
  SIMCLR_HOST_DEVICE float weight_gradient(float product, float comoment, float sum_x) const {
    return scale * (product - mean_g * sum_x) + (slope * comoment + drift * sum_x);
  }
};

SIMCLR_HOST_DEVICE FusedFilter fused_filter(double mean_g, double mean_gy, double own_mean,
                                            float mean, float invstd, float scale) {
  const float slope = backward_channel_of_means(mean_g, mean_gy, invstd, scale).slope;
  return {scale, static_cast<float>(mean_g), slope, slope * static_cast<float>(own_mean - mean)};
}

}  // namespace simclr
