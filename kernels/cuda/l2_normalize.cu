// The head's last step: bias, an optional ReLU and L2 normalisation, forward and backward.
//
// Whatever sums along a row takes a warp for each row. The bias gradient sums down the columns, so
// the backward pass keeps each row's z . dz and then makes a sweep (plan.h).
#include "kernels/cuda/sweep.cuh"

namespace simclr::cuda {
namespace {

SIMCLR_DEVICE float dot(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

__global__ void l2_normalize_kernel(int rows, int width, const float* projection, const float* bias,
                                    bool with_relu, float* z, float* inverse_norms) {
  if (warp_row() >= rows) return;
  const int64_t start = int64_t{warp_row()} * width;
  const auto activated = [&](int column) {
    float4 u = load_four(projection + start + column);
    add_to(u, load_four(bias + column));
    return with_relu ? float4{relu(u.x), relu(u.y), relu(u.z), relu(u.w)} : u;
  };
  float squares = 0;
  for (int column = lane_index() * 4; column < width; column += kWarpSize * 4) {
    const float4 u = activated(column);
    squares += dot(u, u);
  }
  const float norm = sqrtf(sum_over_warp(squares));
  const float scale = 1.0F / (norm < kSmallestNorm ? kSmallestNorm : norm);
  if (lane_index() == 0) inverse_norms[warp_row()] = scale;
  for (int column = lane_index() * 4; column < width; column += kWarpSize * 4) {
    const float4 u = activated(column);
    store_four(z + start + column, {u.x * scale, u.y * scale, u.z * scale, u.w * scale});
  }
}

__global__ void row_dots_kernel(int rows, int width, const float* z, const float* dz, float* dots) {
  if (warp_row() >= rows) return;
  const int64_t start = int64_t{warp_row()} * width;
  float sum = 0;
  for (int column = lane_index() * 4; column < width; column += kWarpSize * 4) {
    sum += dot(load_four(z + start + column), load_four(dz + start + column));
  }
  sum = sum_over_warp(sum);
  if (lane_index() == 0) dots[warp_row()] = sum;
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    l2_normalize_backward_kernel(const Sweep sweep, const float* z, const float* dz,
                                 const float* dots, const float* inverse_norms, bool with_relu,
                                 Element* du, const ChannelParts parts) {
  const SweepThread thread(sweep);
  Group sums[1] = {};
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    const Group unit = load_group(z + thread.offset(row));
    Group gradient = load_group(dz + thread.offset(row));
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      gradient[i] = (gradient[i] - unit[i] * dots[row]) * inverse_norms[row];
      if (with_relu && unit[i] <= 0.0F) gradient[i] = 0;
      sums[0][i] += gradient[i];
    }
    store_group(du + thread.offset(row), gradient);
  }
  thread.store_sums(sums, parts);
}

}  // namespace

void enqueue(Queue& queue, const L2Normalize& op) {
  const Shape shape = op.projection.shape;
  launch<l2_normalize_kernel>(queue, warp_per_row(shape.n), shape.n, shape.c,
                              op.projection.as<const float>(), op.bias.data(), op.relu, op.z.data(),
                              op.inverse_norms.data());
}

void prepare(Queue& queue, const L2NormalizeBackward& op) {
  const Shape shape = op.projection_gradient.shape;
  queue.reserve_scratch(sweep_scratch_bytes(queue.target(), shape) + sizeof(float) * shape.n);
}

void enqueue(Queue& queue, const L2NormalizeBackward& op) {
  const Shape shape = op.projection_gradient.shape;
  const Sweep sweep = plan_sweep(queue.target(), shape);
  const size_t parts_bytes = channel_parts_bytes(1, shape.c, sweep.blocks_down);
  const size_t parts_floats = parts_bytes / sizeof(float);
  auto* dots = queue.scratch<float>(parts_bytes + sizeof(float) * shape.n) + parts_floats;
  const ChannelParts parts = channel_parts(queue, 1, shape.c, sweep.blocks_down);
  launch<row_dots_kernel>(queue, warp_per_row(shape.n), shape.n, shape.c, op.z.data(), op.dz.data(),
                          dots);
  with_element(op.projection_gradient.type, [&](auto element) {
    using Element = decltype(element);
    launch<l2_normalize_backward_kernel<Element>>(
        queue, sweep_launch(sweep, parts.kinds), sweep, op.z.data(), op.dz.data(), dots,
        op.inverse_norms.data(), op.relu, op.projection_gradient.as<Element>(), parts);
  });
  finish_channel_sums(queue, parts, op.bias_gradient.data());
}

}  // namespace simclr::cuda
