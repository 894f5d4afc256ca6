// Batch norm's element-wise passes. Its sums are taken in the epilogue of the operation before.
#include "kernels/math/norm.h"

#include "kernels/cpu/workers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE hn::Vec<Channels> normalised(const float* y, const float* statistics, int channels,
                                        int c) {
  const Channels d;
  return hn::MulAdd(hn::LoadU(d, y), hn::LoadU(d, statistics + kScale * channels + c),
                    hn::LoadU(d, statistics + kShift * channels + c));
}

void norm_relu(const NormRelu& op, int64_t first_pixel, int pixels) {
  const Channels d;
  const int channels = op.out.shape.c;
  const float* const y = op.main.y.as<float>();
  const float* const statistics = op.main.statistics.data();
  const float* const residual = op.residual.y.as<float>();
  const float* const residual_statistics = op.residual.statistics.data();
  float* const out = op.out.as<float>();
  uint8_t* const mask = op.mask.data();
  int64_t i = first_pixel * channels;
  for (int pixel = 0; pixel < pixels; ++pixel) {
    for (int c = 0; c < channels; c += 8, i += 8) {
      uint8_t bits = 0;
      for (int lane = 0; lane < 8; lane += hn::Lanes(d)) {
        auto value = normalised(y + i + lane, statistics, channels, c + lane);
        if (residual_statistics != nullptr) {
          value = hn::Add(value,
                          normalised(residual + i + lane, residual_statistics, channels, c + lane));
        } else if (residual != nullptr) {
          value = hn::Add(value, hn::LoadU(d, residual + i + lane));
        }
        hn::StoreU(hn::IfThenZeroElse(hn::Lt(value, hn::Zero(d)), value), d, out + i + lane);
        uint8_t positive[8];
        hn::StoreMaskBits(d, hn::Gt(value, hn::Zero(d)), positive);
        bits |= positive[0] << lane;
      }
      mask[i / 8] = bits;
    }
  }
}

void norm_backward(const NormBackward& op, const float* slope, const float* offset,
                   int64_t first_pixel, int pixels) {
  const int channels = op.dy.shape.c;
  const float* mean = &op.input.statistics[kMean * channels];
  const float* scale = &op.input.statistics[kScale * channels];
  for (int64_t pixel = first_pixel; pixel < first_pixel + pixels; ++pixel) {
    const float* g = op.gradient.as<float>() + pixel * channels;
    const float* y = op.input.y.as<float>() + pixel * channels;
    float* dy = op.dy.as<float>() + pixel * channels;
#pragma omp simd simdlen(8)
    for (int c = 0; c < channels; ++c)
      dy[c] = scale[c] * g[c] + (slope[c] * (y[c] - mean[c]) + offset[c]);
  }
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

namespace {

Blocks pixel_blocks(Shape shape) { return {shape.pixels(), divide_up(1 << 16, shape.c)}; }

}  // namespace

HWY_EXPORT(norm_relu);
HWY_EXPORT(norm_backward);

void run(Workers& /*workers*/, const NormFinalize& op) {
  const size_t channels = op.gamma.size();
  for (size_t c = 0; c < channels; ++c) {
    const ChannelStatistics channel =
        finalize_channel(op.sums[c], op.sums[channels + c], op.count, op.gamma[c], op.beta[c],
                         op.running_mean[c], op.running_variance[c]);
    op.statistics[kMean * channels + c] = channel.mean;
    op.statistics[kInvStd * channels + c] = channel.invstd;
    op.statistics[kScale * channels + c] = channel.scale;
    op.statistics[kShift * channels + c] = channel.shift;
  }
}

void run(Workers& workers, const NormRelu& op) {
  const Blocks blocks = pixel_blocks(op.out.shape);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    HWY_DYNAMIC_DISPATCH(norm_relu)(op, blocks.first(block), blocks.length(block));
  });
}

void run(Workers& workers, const NormBackward& op) {
  const int channels = op.dy.shape.c;
  workers.reserve(2 * channels, 0);
  float* slope = workers.shared();
  float* offset = slope + channels;
  for (int c = 0; c < channels; ++c) {
    const double invstd = op.input.statistics[kInvStd * channels + c];
    const ChannelBackward channel =
        backward_channel(op.sums[c], op.sums[channels + c], op.count, invstd,
                         op.input.statistics[kScale * channels + c]);
    slope[c] = channel.slope;
    offset[c] = channel.offset;
    op.gamma_gradient[c] = static_cast<float>(op.share * op.sums[channels + c] * invstd);
    op.beta_gradient[c] = static_cast<float>(op.share * op.sums[c]);
  }
  const Blocks blocks = pixel_blocks(op.dy.shape);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    HWY_DYNAMIC_DISPATCH(norm_backward)
    (op, slope, offset, blocks.first(block), blocks.length(block));
  });
}

}  // namespace simclr::cpu
#endif
