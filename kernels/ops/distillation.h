// DINO's last layer and loss, and the teacher's moving average.
#pragma once

#include "kernels/math/update_rules.h"
#include "kernels/ops/common.h"

namespace simclr {

// Weight normalisation with a gain of 1: each row of `normalized` is v / max(|v|, kSmallestNorm).
struct WeightNorm {
  std::span<const float> weights;  // v
  Tensor normalized;               // out: [rows, 1, 1, columns]

  static constexpr const char* kName = "weight norm";
  OpCost cost() const { return {0, bytes_of(weights, normalized)}; }
};
SIMCLR_DECLARE_KERNELS(WeightNorm)

// With w = v / |v|, a row g becomes (g - w (w . g)) / |v|. It becomes zero where v is, as in
// padding.
struct WeightNormBackward {
  std::span<const float> weights;
  int columns = 0;            // a multiple of 8
  std::span<float> gradient;  // in: that of `normalized`; out: that of `weights`

  static constexpr const char* kName = "weight norm";
  OpCost cost() const { return {0, bytes_of(weights, gradient, gradient)}; }
};
SIMCLR_DECLARE_KERNELS(WeightNormBackward)

inline constexpr int kGlobalViews = 2;
inline constexpr int kMostLocalViews = 16;

enum DistillationTotal : int { kDistillationLoss, kTeacherEntropy, kDistillationTotals };

// For each image, P_t = softmax((teacher_t - center) / teacher_temperature) for its two global
// views, and Q_s = softmax(student_s / student_temperature) for all its views. Its loss is the sum
// of -P_t . log Q_s over all t and s != t.
//
// The student's rows are the global views of all images, an image's together, and then likewise the
// local views. Only the first `classes` columns count.
struct Distillation {
  Tensor student;  // kF32 [images * (2 + local_views), 1, 1, width]
  Tensor teacher;  // kF32 [images * 2, 1, 1, width]
  std::span<const float> center;
  int classes = 0;
  float student_temperature = 0;
  const float* teacher_temperature = nullptr;  // in the back end's memory
  float weight = 1;                            // of an image's loss in the gradient
  const UpdateState* state = nullptr;          // for its loss_scale; read only for a gradient
  // Out, or absent: that of loss_scale * weight * (the sum of the losses) at `student`, in the
  // activation type. Padding gets zero.
  Tensor gradient;
  // Out, by DistillationTotal and without `weight`: the sum of the losses, and that of -P_t . log
  // P_t.
  std::span<double> totals;

  int images() const { return teacher.shape.n / kGlobalViews; }
  int local_views() const { return student.shape.n / images() - kGlobalViews; }

  static constexpr const char* kName = "loss";
  OpCost cost() const { return {0, bytes_of(student, teacher, gradient)}; }
};
SIMCLR_DECLARE_KERNELS(Distillation)
SIMCLR_DECLARE_SCRATCH(Distillation)

// center += rate * (prototypes (sums / count) - center). The mean of the teacher's outputs is the
// output for its mean input, so the ranks add up only the inputs.
struct UpdateCenter {
  Tensor prototypes;             // [width, 1, 1, D]
  std::span<const double> sums;  // D
  double count = 0;
  float rate = 0;
  std::span<float> center;  // in and out

  static constexpr const char* kName = "update center";
  OpCost cost() const { return {0, bytes_of(prototypes, center)}; }
};
SIMCLR_DECLARE_KERNELS(UpdateCenter)

// teacher += rate * (student - teacher); the count is a multiple of 8.
struct MovingAverage {
  std::span<const float> student;
  const float* rate = nullptr;  // 1 - momentum, in the back end's memory
  std::span<float> teacher;     // in and out
  Tensor low_precision;         // out: the new teacher, rounded; absent at kF32

  static constexpr const char* kName = "moving average";
  OpCost cost() const { return {0, bytes_of(student, teacher, teacher, low_precision)}; }
};
SIMCLR_DECLARE_KERNELS(MovingAverage)

}  // namespace simclr
