// Batch norm: its statistics, its application with residual and ReLU, and its input gradient.
//
// The two passes over activations are sweeps (plan.h), bound by memory alone, so each thread has
// several 16-byte loads in flight. What takes double precision is done once a channel, in kernels
// of its own: most GPUs are very slow at it.
#include "kernels/cuda/sweep.cuh"
#include "kernels/math/norm.h"

namespace simclr::cuda {
namespace {

constexpr int kChannelThreads = 64;

// Pixels that a thread has in flight: 64 bytes of each input.
template <class Element>
constexpr int kBatch = 64 / sizeof(Packed<Element>);

SIMCLR_DEVICE int own_channel() {
  return static_cast<int>(blockIdx.x) * kChannelThreads + thread_index();
}

Launch channel_launch(int channels) {
  return {dim3(divide_up(channels, kChannelThreads)), kChannelThreads};
}

__global__ void norm_finalize_kernel(int channels, const double* sums, double count,
                                     const float* gamma, const float* beta, float* running_mean,
                                     float* running_variance, float* statistics) {
  const int channel = own_channel();
  if (channel >= channels) return;
  const ChannelStatistics result =
      finalize_channel(sums[channel], sums[channels + channel], count, gamma[channel],
                       beta[channel], running_mean[channel], running_variance[channel]);
  statistics[kMean * channels + channel] = result.mean;
  statistics[kInvStd * channels + channel] = result.invstd;
  statistics[kScale * channels + channel] = result.scale;
  statistics[kShift * channels + channel] = result.shift;
}

template <class Element, bool kResidual>
__global__ void __launch_bounds__(kSweepThreads)
    norm_relu_kernel(const Sweep sweep, const Element* y, const float* statistics,
                     const Element* residual, const float* residual_statistics, Element* out,
                     uint8_t* mask) {
  const SweepThread thread(sweep);
  const Group scale = thread.constants(statistics, kScale);
  Group shift = thread.constants(statistics, kShift);
  Group residual_scale = {{1, 1, 1, 1, 1, 1, 1, 1}};
  if (kResidual && residual_statistics != nullptr) {
    residual_scale = thread.constants(residual_statistics, kScale);
    const Group residual_shift = thread.constants(residual_statistics, kShift);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) shift[i] += residual_shift[i];
  }
  for (int first = thread.first; first < thread.end; first += kBatch<Element> * thread.stride) {
    Packed<Element> inputs[kBatch<Element>] = {};
    Packed<Element> residuals[kBatch<Element>] = {};
#pragma unroll
    for (int item = 0; item < kBatch<Element>; ++item) {
      const int pixel = first + item * thread.stride;
      if (pixel >= thread.end) continue;
      inputs[item] = fetch_group(y + thread.offset(pixel));
      if (kResidual) residuals[item] = fetch_group(residual + thread.offset(pixel));
    }
#pragma unroll
    for (int item = 0; item < kBatch<Element>; ++item) {
      const int pixel = first + item * thread.stride;
      if (pixel >= thread.end) continue;
      Group values = inputs[item].unpacked();
      const Group added = residuals[item].unpacked();
      uint32_t positive = 0;
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        float value = values[i] * scale[i] + shift[i];
        if (kResidual) value += added[i] * residual_scale[i];
        positive |= value > 0.0F ? 1U << i : 0;
        values[i] = relu(value);
      }
      store_group(out + thread.offset(pixel), values);
      mask[thread.offset(pixel) >> 3] = static_cast<uint8_t>(positive);
    }
  }
}

enum CoefficientRow : int { kSlope, kOffset, kCoefficientRows };

__global__ void norm_coefficients_kernel(int channels, const double* sums, double count,
                                         double share, const float* statistics, float* coefficients,
                                         float* gamma_gradient, float* beta_gradient) {
  const int channel = own_channel();
  if (channel >= channels) return;
  const double sum_g = sums[channel];
  const double sum_gy = sums[channels + channel];
  const double invstd = statistics[kInvStd * channels + channel];
  const ChannelBackward result =
      backward_channel(sum_g, sum_gy, count, invstd, statistics[kScale * channels + channel]);
  coefficients[kSlope * channels + channel] = result.slope;
  coefficients[kOffset * channels + channel] = result.offset;
  gamma_gradient[channel] = static_cast<float>(share * sum_gy * invstd);
  beta_gradient[channel] = static_cast<float>(share * sum_g);
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    norm_backward_kernel(const Sweep sweep, const Element* gradient, const Element* y,
                         const float* statistics, const float* coefficients, Element* dy) {
  const SweepThread thread(sweep);
  const Group mean = thread.constants(statistics, kMean);
  const Group scale = thread.constants(statistics, kScale);
  const Group slope = thread.constants(coefficients, kSlope);
  const Group offset = thread.constants(coefficients, kOffset);
  for (int first = thread.first; first < thread.end; first += kBatch<Element> * thread.stride) {
    Packed<Element> gradients[kBatch<Element>] = {};
    Packed<Element> inputs[kBatch<Element>] = {};
#pragma unroll
    for (int item = 0; item < kBatch<Element>; ++item) {
      const int pixel = first + item * thread.stride;
      if (pixel >= thread.end) continue;
      gradients[item] = fetch_group(gradient + thread.offset(pixel));
      inputs[item] = fetch_group(y + thread.offset(pixel));
    }
#pragma unroll
    for (int item = 0; item < kBatch<Element>; ++item) {
      const int pixel = first + item * thread.stride;
      if (pixel >= thread.end) continue;
      Group values = gradients[item].unpacked();
      const Group input = inputs[item].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        values[i] = scale[i] * values[i] + (slope[i] * (input[i] - mean[i]) + offset[i]);
      }
      store_group(dy + thread.offset(pixel), values);
    }
  }
}

}  // namespace

void enqueue(Queue& queue, const NormFinalize& op) {
  const auto channels = static_cast<int>(op.gamma.size());
  launch<norm_finalize_kernel>(queue, channel_launch(channels), channels, op.sums.data(), op.count,
                               op.gamma.data(), op.beta.data(), op.running_mean.data(),
                               op.running_variance.data(), op.statistics.data());
}

void enqueue(Queue& queue, const NormRelu& op) {
  with_element(op.out.type, [&](auto element) {
    using Element = decltype(element);
    const Sweep sweep = plan_sweep(queue.target(), op.out.shape, kBatch<Element>);
    const float* residual_statistics =
        op.residual.statistics.empty() ? nullptr : op.residual.statistics.data();
    const auto launch_with = [&](auto residual) {
      launch<norm_relu_kernel<Element, decltype(residual)::value>>(
          queue, sweep_launch(sweep), sweep, op.main.y.as<const Element>(),
          op.main.statistics.data(), op.residual.y.as<const Element>(), residual_statistics,
          op.out.as<Element>(), op.mask.data());
    };
    if (op.residual.y) return launch_with(std::true_type{});
    launch_with(std::false_type{});
  });
}

void enqueue(Queue& queue, const NormBackward& op) {
  const int channels = op.dy.shape.c;
  auto* coefficients = queue.scratch<float>(sizeof(float) * kCoefficientRows * channels);
  launch<norm_coefficients_kernel>(queue, channel_launch(channels), channels, op.sums.data(),
                                   op.count, op.share, op.input.statistics.data(), coefficients,
                                   op.gamma_gradient.data(), op.beta_gradient.data());
  with_element(op.dy.type, [&](auto element) {
    using Element = decltype(element);
    const Sweep sweep = plan_sweep(queue.target(), op.dy.shape, kBatch<Element>);
    launch<norm_backward_kernel<Element>>(
        queue, sweep_launch(sweep), sweep, op.gradient.as<const Element>(),
        op.input.y.as<const Element>(), op.input.statistics.data(), coefficients,
        op.dy.as<Element>());
  });
}

}  // namespace simclr::cuda
