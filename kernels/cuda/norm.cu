// Batch norm: its statistics, its application with residual and ReLU, and its input gradient.
//
// The two passes over activations are sweeps (plan.h), bound by memory alone, so each thread has
// several 16-byte loads in flight. Most GPUs are very slow at double precision, so that is done
// once a channel: by a kernel of its own going forward, and by each block going backward.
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

struct BackwardSums {
  const double* sums;
  double inverse_count;
  double share;
  float* gamma_gradient;
  float* beta_gradient;
};

// A block has no more channels than threads, and each thread works out the coefficients of one. The
// blocks that have the first pixels also write the parameters' gradients.
SIMCLR_DEVICE void share_coefficients(const SweepThread& thread, const BackwardSums& given,
                                      const float* statistics) {
  const int channels = thread.channels;
  const int channel = thread.table.first_group * kGroup + thread_index();
  ChannelBackward result{};
  if (thread_index() < thread.table.columns * kGroup && channel < channels) {
    const double sum_g = given.sums[channel];
    const double sum_gy = given.sums[channels + channel];
    const double invstd = statistics[kInvStd * channels + channel];
    result = backward_channel_of_means(sum_g * given.inverse_count, sum_gy * given.inverse_count,
                                       invstd, statistics[kScale * channels + channel]);
    if (thread.part == 0) {
      given.gamma_gradient[channel] = static_cast<float>(given.share * sum_gy * invstd);
      given.beta_gradient[channel] = static_cast<float>(given.share * sum_g);
    }
  }
  ptx::store_shared(thread_index() * sizeof(float), result.slope);
  ptx::store_shared((kSweepThreads + thread_index()) * sizeof(float), result.offset);
  __syncthreads();
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    norm_backward_kernel(const Sweep sweep, const Element* gradient, const Element* y,
                         const float* statistics, const BackwardSums sums, Element* dy) {
  const SweepThread thread(sweep);
  const Group mean = thread.constants(statistics, kMean);
  const Group scale = thread.constants(statistics, kScale);
  share_coefficients(thread, sums, statistics);
  const uint32_t own = thread.table.column * sizeof(Group);
  const auto slope = ptx::load_shared<Group>(own);
  const auto offset = ptx::load_shared<Group>(kSweepThreads * sizeof(float) + own);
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
  const BackwardSums sums{op.sums.data(), 1 / op.count, op.share, op.gamma_gradient.data(),
                          op.beta_gradient.data()};
  with_element(op.dy.type, [&](auto element) {
    using Element = decltype(element);
    const Sweep sweep = plan_sweep(queue.target(), op.dy.shape, kBatch<Element>);
    Launch size = sweep_launch(sweep);
    size.shared_bytes = kSweepThreads * sizeof(ChannelBackward);
    launch<norm_backward_kernel<Element>>(queue, size, sweep, op.gradient.as<const Element>(),
                                          op.input.y.as<const Element>(),
                                          op.input.statistics.data(), sums, op.dy.as<Element>());
  });
}

}  // namespace simclr::cuda
