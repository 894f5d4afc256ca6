// DINO's loss in two passes over the logits. Rows are few and very long, so a warp takes only a
// slice of the classes, and each pass has a small second launch that combines the slices.
//
// The first pass finds each row's softmax. In the second a warp takes a slice of one image through
// all its views, with the teacher's probabilities in registers. Let T_s be the sum of the n
// teachers' P_t for t != s. View s has the loss -T_s . log Q_s, and the gradient
// (n Q_s - T_s) / student_temperature.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cuda/low_precision.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

// A slice of the second pass is one group for each lane, and one of the first is four of those.
constexpr int kSlice = kWarpSize * kGroup;
constexpr int kSlicesAtOnce = 4;
constexpr int kTotalThreads = 1024;

// The student's rows are numbered first, and then the teacher's.
struct Logits {
  const float* student;
  const float* teacher;
  const float* center;
  const float* teacher_temperature;
  float student_scale;
  int students;
  int rows;
  int width;
  int classes;

  SIMCLR_DEVICE float scale(int row) const {
    return row < students ? student_scale : 1 / *teacher_temperature;
  }

  // Before the temperature. Padding, which may lie past the row's end, is -infinity.
  SIMCLR_DEVICE Group centred(int row, int first) const {
    Group values = {};
    if (first < classes && row < students) {
      values = load_group(student + int64_t{row} * width + first);
    } else if (first < classes) {
      values = load_group(teacher + int64_t{row - students} * width + first);
      const Group centers = load_group(center + first);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) values[i] -= centers[i];
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) values[i] = first + i < classes ? values[i] : -INFINITY;
    return values;
  }
};

// Of a part of a row: the sum of exp((centred - largest) * scale).
struct alignas(8) PartialSum {
  float largest;
  float sum;
};

// Of a row: log p = (centred - largest) * scale - log_sum.
struct alignas(8) Softmax {
  float largest;
  float log_sum;
};

struct alignas(8) SliceTotals {
  float loss;
  float teacher_entropy;
};

SIMCLR_DEVICE float max_over_warp(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

__global__ void partial_softmax_kernel(const Logits logits, int parts, PartialSum* sums) {
  if (warp_row() >= logits.rows * parts) return;
  const int row = warp_row() / parts;
  const int first = warp_row() % parts * kSlicesAtOnce * kSlice + lane_index() * kGroup;
  Group values[kSlicesAtOnce];
  float largest = -FLT_MAX;
#pragma unroll
  for (int slice = 0; slice < kSlicesAtOnce; ++slice)
    values[slice] = logits.centred(row, first + slice * kSlice);
#pragma unroll
  for (int i = 0; i < kSlicesAtOnce * kGroup; ++i)
    largest = fmaxf(largest, values[i / kGroup][i % kGroup]);
  largest = max_over_warp(largest);
  const float scale = logits.scale(row);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kSlicesAtOnce * kGroup; ++i)
    sum += expf((values[i / kGroup][i % kGroup] - largest) * scale);
  sum = sum_over_warp(sum);
  if (lane_index() == 0) sums[warp_row()] = {largest, sum};
}

__global__ void finish_softmax_kernel(const Logits logits, int parts, const PartialSum* sums,
                                      Softmax* softmaxes) {
  if (warp_row() >= logits.rows) return;
  const PartialSum* own = sums + warp_row() * parts;
  float largest = -FLT_MAX;
  for (int i = lane_index(); i < parts; i += kWarpSize) largest = fmaxf(largest, own[i].largest);
  largest = max_over_warp(largest);
  const float scale = logits.scale(warp_row());
  float sum = 0;
  for (int i = lane_index(); i < parts; i += kWarpSize)
    sum += own[i].sum * expf((own[i].largest - largest) * scale);
  sum = sum_over_warp(sum);
  if (lane_index() == 0) softmaxes[warp_row()] = {largest, logf(sum)};
}

// Padding gets the lowest float: its exponential is zero, and it may be multiplied by that zero.
SIMCLR_DEVICE Group log_probabilities(const Logits& logits, const Softmax* softmaxes, int row,
                                      int first) {
  const Softmax softmax = softmaxes[row];
  const float scale = logits.scale(row);
  Group logs = logits.centred(row, first);
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    logs[i] = first + i < logits.classes ? (logs[i] - softmax.largest) * scale - softmax.log_sum
                                         : -FLT_MAX;
  }
  return logs;
}

__global__ void distillation_kernel(const Logits logits, const Softmax* softmaxes, int images,
                                    int slices, float weight, const UpdateState* state,
                                    const LowPrecision gradient, SliceTotals* parts) {
  if (warp_row() >= images * slices) return;
  const int image = warp_row() / slices;
  const int first = warp_row() % slices * kSlice + lane_index() * kGroup;
  SliceTotals totals{};
  Group teachers[kGlobalViews];
#pragma unroll
  for (int t = 0; t < kGlobalViews; ++t) {
    const Group logs =
        log_probabilities(logits, softmaxes, logits.students + image * kGlobalViews + t, first);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      teachers[t][i] = expf(logs[i]);
      totals.teacher_entropy -= teachers[t][i] * logs[i];
    }
  }

  const bool stores = gradient.data != nullptr && first < logits.width;
  const float scale = stores ? state->loss_scale * weight * logits.student_scale : 0;
  const int local_views = logits.students / images - kGlobalViews;
  for (int view = 0; view < kGlobalViews + local_views; ++view) {
    const bool is_global = view < kGlobalViews;
    const int row = is_global ? image * kGlobalViews + view
                              : images * kGlobalViews + image * local_views + view - kGlobalViews;
    const float count = is_global ? kGlobalViews - 1 : kGlobalViews;
    const Group logs = log_probabilities(logits, softmaxes, row, first);
    Group slopes;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const float target = (view == 0 ? 0 : teachers[0][i]) + (view == 1 ? 0 : teachers[1][i]);
      totals.loss -= target * logs[i];
      slopes[i] = (count * expf(logs[i]) - target) * scale;
    }
    if (!stores) continue;
    gradient.store(int64_t{row} * logits.width + first, slopes.half(0));
    gradient.store(int64_t{row} * logits.width + first + 4, slopes.half(1));
  }
  totals = {sum_over_warp(totals.loss), sum_over_warp(totals.teacher_entropy)};
  if (lane_index() == 0) parts[warp_row()] = totals;
}

__global__ void __launch_bounds__(kTotalThreads)
    distillation_totals_kernel(int count, const SliceTotals* parts, double* totals) {
  double sums[kDistillationTotals] = {};
#pragma unroll 4
  for (int i = thread_index(); i < count; i += static_cast<int>(blockDim.x)) {
    const SliceTotals part = parts[i];
    sums[kDistillationLoss] += part.loss;
    sums[kTeacherEntropy] += part.teacher_entropy;
  }
  sum_over_block(sums);
  if (thread_index() != 0) return;
  totals[kDistillationLoss] = sums[kDistillationLoss];
  totals[kTeacherEntropy] = sums[kTeacherEntropy];
}

// Scratch memory holds each row's Softmax, then the PartialSums, then the SliceTotals.
struct DistillationPlan {
  explicit DistillationPlan(const Distillation& op)
      : rows(op.student.shape.n + op.teacher.shape.n),
        parts(divide_up(op.student.shape.c, kSlicesAtOnce * kSlice)),
        slices(divide_up(op.student.shape.c, kSlice)),
        warps(op.images() * slices) {}

  size_t scratch_bytes() const {
    return (sizeof(Softmax) + sizeof(PartialSum) * parts) * rows + sizeof(SliceTotals) * warps;
  }

  int rows;
  int parts;   // of a row in the first pass
  int slices;  // of a row in the second
  int warps;   // of the second
};

}  // namespace

void prepare(Queue& queue, const Distillation& op) {
  queue.reserve_scratch(DistillationPlan(op).scratch_bytes());
}

void enqueue(Queue& queue, const Distillation& op) {
  const DistillationPlan plan(op);
  const Logits logits{op.student.as<const float>(),
                      op.teacher.as<const float>(),
                      op.center.data(),
                      op.teacher_temperature,
                      1 / op.student_temperature,
                      op.student.shape.n,
                      plan.rows,
                      op.student.shape.c,
                      op.classes};
  auto* softmaxes = queue.scratch<Softmax>(plan.scratch_bytes());
  auto* sums = reinterpret_cast<PartialSum*>(softmaxes + plan.rows);
  auto* totals = reinterpret_cast<SliceTotals*>(sums + plan.rows * plan.parts);
  launch<partial_softmax_kernel>(queue, warp_per_row(plan.rows * plan.parts), logits, plan.parts,
                                 sums);
  launch<finish_softmax_kernel>(queue, warp_per_row(plan.rows), logits, plan.parts, sums,
                                softmaxes);
  launch<distillation_kernel>(queue, warp_per_row(plan.warps), logits, softmaxes, op.images(),
                              plan.slices, op.weight, op.state, LowPrecision::of(op.gradient),
                              totals);
  const int threads = std::min(divide_up(plan.warps, kWarpSize) * kWarpSize, +kTotalThreads);
  launch<distillation_totals_kernel>(queue,
                                     {1, threads, kBlockSumBytes<double, kDistillationTotals>},
                                     plan.warps, totals, op.totals.data());
}

}  // namespace simclr::cuda
