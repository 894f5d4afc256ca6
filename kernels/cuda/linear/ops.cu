// The linear layers' operations. The products go through the plans that the queue keeps for them,
// and the rest are sweeps (plan.h).
#include <algorithm>

#include "kernels/cuda/linear/branch_scales.cuh"
#include "kernels/cuda/sweep.cuh"

namespace simclr::cuda {
namespace {

constexpr int kRowsInFlight = 4;

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    bias_gradient_kernel(const Sweep sweep, const Element* dy, const ChannelParts parts) {
  const SweepThread thread(sweep);
  Group sums[1] = {};
  for (int first = thread.first; first < thread.end; first += kRowsInFlight * thread.stride) {
    Packed<Element> fetched[kRowsInFlight] = {};
#pragma unroll
    for (int each = 0; each < kRowsInFlight; ++each) {
      const int row = first + each * thread.stride;
      if (row < thread.end) fetched[each] = fetch_group(dy + thread.offset(row));
    }
#pragma unroll
    for (int each = 0; each < kRowsInFlight; ++each) {
      const Group terms = fetched[each].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sums[0][i] += terms[i];
    }
  }
  thread.store_sums(sums, parts);
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    branch_backward_kernel(const Sweep sweep, const float* sum_gradient,
                           const DeviceBranchScales scales, const Element* y, Element* dy,
                           const ChannelParts parts) {
  const SweepThread thread(sweep);
  const Group layer_scale = scales.layer_scale(thread.channel);
  Group sums[1] = {};
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    Group gradient = load_group(sum_gradient + thread.offset(row));
    const Group branch = y != nullptr ? load_group(y + thread.offset(row)) : Group{};
    const float drop_path = scales.drop_path(row);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      gradient[i] *= drop_path;
      sums[0][i] += gradient[i] * branch[i];
      gradient[i] *= layer_scale[i];
    }
    store_group(dy + thread.offset(row), gradient);
  }
  thread.store_sums(sums, parts);
}

const ConvPlan& plan_of(Queue& queue, ConvPass pass, const ConvShape& shape) {
  return queue.conv_plans().at({pass, shape});
}

}  // namespace

void prepare(Queue& queue, const Linear& op) {
  queue.reserve_scratch(plan_of(queue, ConvPass::kLinear, op.conv_shape()).scratch_bytes);
}

void enqueue(Queue& queue, const Linear& op) {
  plan_of(queue, ConvPass::kLinear, op.conv_shape()).linear(queue, op);
}

void prepare(Queue& queue, const LinearInputGradient& op) {
  queue.reserve_scratch(
      plan_of(queue, ConvPass::kLinearInputGradient, op.conv_shape()).scratch_bytes);
}

void enqueue(Queue& queue, const LinearInputGradient& op) {
  plan_of(queue, ConvPass::kLinearInputGradient, op.conv_shape()).linear_input_gradient(queue, op);
}

void prepare(Queue& queue, const LinearWeightGradient& op) {
  queue.reserve_scratch(
      std::max(plan_of(queue, ConvPass::kWeightGradient, op.conv_shape()).scratch_bytes,
               sweep_scratch_bytes(queue.target(), op.dy.shape)));
}

void enqueue(Queue& queue, const LinearWeightGradient& op) {
  const ConvWeightGradient product{op.conv_shape(), op.x.reshaped(as_rows(op.x.shape)),
                                   op.dy.reshaped(as_rows(op.dy.shape)), op.weight_gradient};
  const ConvPlan& plan = plan_of(queue, ConvPass::kWeightGradient, product.shape);
  if (plan.with_bias_gradient) return plan.with_bias_gradient(queue, product, op.bias_gradient);
  plan.weight_gradient(queue, product);
  if (op.bias_gradient.empty()) return;
  const Sweep sweep = plan_sweep(queue.target(), op.dy.shape, kRowsInFlight);
  const ChannelParts parts = channel_parts(queue, 1, sweep.channels, sweep.blocks_down);
  with_element(op.dy.type, [&](auto element) {
    using Element = decltype(element);
    launch<bias_gradient_kernel<Element>>(queue, sweep_launch(sweep, parts.kinds), sweep,
                                          op.dy.as<const Element>(), parts);
  });
  finish_channel_sums(queue, parts, op.bias_gradient.data());
}

void prepare(Queue& queue, const BranchBackward& op) {
  queue.reserve_scratch(sweep_scratch_bytes(queue.target(), op.dy.shape));
}

void enqueue(Queue& queue, const BranchBackward& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.dy.shape);
  const int kinds = op.layer_scale_gradient.empty() ? 0 : 1;
  const ChannelParts parts = channel_parts(queue, kinds, sweep.channels, sweep.blocks_down);
  with_element(op.dy.type, [&](auto element) {
    using Element = decltype(element);
    launch<branch_backward_kernel<Element>>(queue, sweep_launch(sweep, kinds), sweep,
                                            op.sum_gradient.as<const float>(),
                                            DeviceBranchScales(op.scales, op.dy.shape),
                                            op.y.as<const Element>(), op.dy.as<Element>(), parts);
  });
  finish_channel_sums(queue, parts, op.layer_scale_gradient.data());
}

}  // namespace simclr::cuda
