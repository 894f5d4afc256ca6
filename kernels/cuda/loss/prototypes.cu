// Passes over the rows of DINO's last layer: weight normalisation both ways, and the centre. A warp
// takes a row, and a lane four columns at a time.
#include "kernels/cuda/low_precision.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/math/weight_norm.h"

namespace simclr::cuda {
namespace {

// The rows of a warp that updates the centre. They share each conversion of a mean from double.
constexpr int kCenterRows = 8;

SIMCLR_DEVICE float dot(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

template <class Visit>
SIMCLR_DEVICE void for_each_four(int columns, const Visit& visit) {
#pragma unroll 2
  for (int j = lane_index() * 4; j < columns; j += kWarpSize * 4) visit(j);
}

__global__ void weight_norm_kernel(int rows, int columns, const float* weights,
                                   const LowPrecision normalized) {
  if (warp_row() >= rows) return;
  const int64_t start = int64_t{warp_row()} * columns;
  float squares = 0;
  for_each_four(columns, [&](int j) {
    const float4 v = load_four(weights + start + j);
    squares += dot(v, v);
  });
  const float scale = inverse_norm(sum_over_warp(squares), kSmallestNorm);
  for_each_four(columns, [&](int j) {
    const float4 v = load_four(weights + start + j);
    normalized.store(start + j, {v.x * scale, v.y * scale, v.z * scale, v.w * scale});
  });
}

__global__ void weight_norm_backward_kernel(int rows, int columns, const float* weights,
                                            float* gradients) {
  if (warp_row() >= rows) return;
  const int64_t start = int64_t{warp_row()} * columns;
  float squares = 0;
  float product = 0;
  for_each_four(columns, [&](int j) {
    const float4 v = load_four(weights + start + j);
    squares += dot(v, v);
    product += dot(v, load_four(gradients + start + j));
  });
  squares = sum_over_warp(squares);
  const WeightNormGradient gradient(squares, sum_over_warp(product), kSmallestNorm);
  for_each_four(columns, [&](int j) {
    const float4 v = load_four(weights + start + j);
    const float4 g = load_four(gradients + start + j);
    store_four(gradients + start + j,
               {gradient(v.x, g.x), gradient(v.y, g.y), gradient(v.z, g.z), gradient(v.w, g.w)});
  });
}

__global__ void update_center_kernel(int rows, int columns, const LowPrecision prototypes,
                                     const double* sums, double inverse_count, float rate,
                                     float* center) {
  const int first = warp_row() * kCenterRows;
  if (first >= rows) return;
  float outputs[kCenterRows] = {};
  for_each_four(columns, [&](int j) {
    const auto mean = [&](int i) { return static_cast<float>(sums[j + i] * inverse_count); };
    const float4 means{mean(0), mean(1), mean(2), mean(3)};
#pragma unroll
    for (int i = 0; i < kCenterRows; ++i)
      outputs[i] += dot(prototypes.load(int64_t{min(first + i, rows - 1)} * columns + j), means);
  });
  float own = 0;
#pragma unroll
  for (int i = 0; i < kCenterRows; ++i) {
    const float output = sum_over_warp(outputs[i]);
    if (lane_index() == i) own = output;
  }
  const int row = first + lane_index();
  if (lane_index() < kCenterRows && row < rows) center[row] += rate * (own - center[row]);
}

}  // namespace

void enqueue(Queue& queue, const WeightNorm& op) {
  const Shape shape = op.normalized.shape;
  launch<weight_norm_kernel>(queue, warp_per_row(shape.n), shape.n, shape.c, op.weights.data(),
                             LowPrecision::of(op.normalized));
}

void enqueue(Queue& queue, const WeightNormBackward& op) {
  const auto rows = static_cast<int>(op.weights.size() / op.columns);
  launch<weight_norm_backward_kernel>(queue, warp_per_row(rows), rows, op.columns,
                                      op.weights.data(), op.gradient.data());
}

void enqueue(Queue& queue, const UpdateCenter& op) {
  const Shape shape = op.prototypes.shape;
  launch<update_center_kernel>(queue, warp_per_row(divide_up(shape.n, kCenterRows)), shape.n,
                               shape.c, LowPrecision::of(op.prototypes), op.sums.data(),
                               1 / op.count, op.rate, op.center.data());
}

}  // namespace simclr::cuda
