// Softmax cross-entropy and its gradient, softmax(logits) - onehot(label).
//
// A warp takes a row and leaves its loss in scratch memory. A second launch adds up the rows.
#include <cmath>

#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

constexpr int kTotalThreads = 256;

struct RowResult {
  float loss;
  float correct;
};

__global__ void cross_entropy_kernel(int rows, int width, int classes, const float* logits,
                                     const int32_t* labels, float weight, const UpdateState* state,
                                     float* gradient, RowResult* results) {
  if (warp_row() >= rows) return;
  const int label = labels[warp_row()];
  const int used = label < 0 ? 0 : classes;
  const int64_t start = int64_t{warp_row()} * width;
  const float target = label >= 0 && label < classes ? logits[start + label] : NAN;
  float best_other = -INFINITY;
  for (int i = lane_index(); i < used; i += kWarpSize) {
    if (i != label) best_other = fmaxf(best_other, logits[start + i]);
  }
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    best_other = fmaxf(best_other, __shfl_xor_sync(kAllLanes, best_other, distance));
  }
  const float largest = fmaxf(target, best_other);
  float sum = 0;
  for (int i = lane_index(); i < used; i += kWarpSize) sum += expf(logits[start + i] - largest);
  sum = sum_over_warp(sum);
  if (lane_index() == 0) {
    results[warp_row()] = {label < 0 ? 0 : largest - target + logf(sum),
                           target > best_other ? 1.0F : 0.0F};
  }

  if (gradient == nullptr) return;
  const float scale = state->loss_scale * weight;
  for (int i = lane_index(); i < width; i += kWarpSize) {
    const float probability = i < used ? expf(logits[start + i] - largest) / sum : 0;
    gradient[start + i] = (probability - (i == label ? 1.0F : 0.0F)) * scale;
  }
}

__global__ void __launch_bounds__(kTotalThreads)
    cross_entropy_totals_kernel(int rows, const RowResult* results, double* totals) {
  double sums[kLossTotals] = {};
  for (int row = thread_index(); row < rows; row += kTotalThreads) {
    sums[kLossSum] += results[row].loss;
    sums[kCorrectCount] += results[row].correct;
  }
  sum_over_block(sums);
  if (thread_index() != 0) return;
  totals[kLossSum] = sums[kLossSum];
  totals[kCorrectCount] = sums[kCorrectCount];
}

}  // namespace

void prepare(Queue& queue, const CrossEntropy& op) {
  queue.reserve_scratch(sizeof(RowResult) * op.rows());
}

void enqueue(Queue& queue, const CrossEntropy& op) {
  auto* results = queue.scratch<RowResult>(sizeof(RowResult) * op.rows());
  launch<cross_entropy_kernel>(queue, warp_per_row(op.rows()), op.rows(), op.width(), op.classes,
                               op.logits.data(), op.labels.data(), op.weight, op.state,
                               data_or_null(op.gradient), results);
  launch<cross_entropy_totals_kernel>(queue,
                                      {1, kTotalThreads, kBlockSumBytes<double, kLossTotals>},
                                      op.rows(), results, op.totals.data());
}

}  // namespace simclr::cuda
