// out = projection + bias, and its gradients. Each pass is one sweep (plan.h).
#include "kernels/cuda/sweep.cuh"

namespace simclr::cuda {
namespace {

__global__ void __launch_bounds__(kSweepThreads)
    bias_add_kernel(const Sweep sweep, const float* projection, const float* bias, float* out) {
  const SweepThread thread(sweep);
  const Group biases = thread.constants(bias, 0);
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    Group values = load_group(projection + thread.offset(row));
#pragma unroll
    for (int i = 0; i < kGroup; ++i) values[i] += biases[i];
    store_group(out + thread.offset(row), values);
  }
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    bias_add_backward_kernel(const Sweep sweep, const float* out_gradient,
                             Element* projection_gradient, const ChannelParts parts) {
  const SweepThread thread(sweep);
  Group sums[1] = {};
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    const Group gradient = load_group(out_gradient + thread.offset(row));
#pragma unroll
    for (int i = 0; i < kGroup; ++i) sums[0][i] += gradient[i];
    store_group(projection_gradient + thread.offset(row), gradient);
  }
  thread.store_sums(sums, parts);
}

}  // namespace

void enqueue(Queue& queue, const BiasAdd& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.projection.shape);
  launch<bias_add_kernel>(queue, sweep_launch(sweep), sweep, op.projection.as<const float>(),
                          op.bias.data(), op.out.data());
}

void prepare(Queue& queue, const BiasAddBackward& op) {
  queue.reserve_scratch(sweep_scratch_bytes(queue.target(), op.projection_gradient.shape));
}

void enqueue(Queue& queue, const BiasAddBackward& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.projection_gradient.shape);
  const ChannelParts parts = channel_parts(queue, 1, sweep.channels, sweep.blocks_down);
  with_element(op.projection_gradient.type, [&](auto element) {
    using Element = decltype(element);
    launch<bias_add_backward_kernel<Element>>(queue, sweep_launch(sweep, parts.kinds), sweep,
                                              op.out_gradient.data(),
                                              op.projection_gradient.as<Element>(), parts);
  });
  finish_channel_sums(queue, parts, op.bias_gradient.data());
}

}  // namespace simclr::cuda
