// DINO's loss in two passes. In the first a task finds one row's softmax. In the second it takes a
// slice of one image's classes through all views, with the teacher's probabilities in cache.
//
// Let T_s be the sum of the n teachers' P_t for t != s. View s has the loss -T_s . log Q_s, and the
// gradient (n Q_s - T_s) / student_temperature.
#include <cmath>

#include "kernels/cpu/workers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/distillation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"
// After vectors.h.
#include "kernels/cpu/flushed_exp.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Channels>;
constexpr int kStep = hn::MaxLanes(Channels());

// The most classes of a task in the second pass.
constexpr int kSlice = 2048;
// Its exponential is flushed to zero, and unlike -infinity it may be multiplied by that zero.
constexpr float kPaddingLog = -100;

// One row's softmax: log p = (value - center - largest) * scale - log_sum.
struct Softmax {
  const float* values;
  const float* center;  // null for the student
  int classes;
  float scale;
  float largest = 0;
  float log_sum = 0;

  HWY_INLINE Vector centred(int j) const {
    const Vector value = load(Channels(), values + j);
    return center == nullptr ? value : hn::Sub(value, load(Channels(), center + j));
  }

  HWY_INLINE Vector padded(Vector vector, int j, float padding) const {
    if (HWY_LIKELY(j + kStep <= classes)) return vector;
    const Channels d;
    return hn::IfThenElse(hn::FirstN(d, std::max(classes - j, 0)), vector, hn::Set(d, padding));
  }

  HWY_INLINE Vector log_probability(int j) const {
    const Channels d;
    const Vector shifted = hn::Sub(centred(j), hn::Set(d, largest));
    return padded(hn::MulSub(shifted, hn::Set(d, scale), hn::Set(d, log_sum)), j, kPaddingLog);
  }
};

// The student's rows are numbered first, and then the teacher's.
Softmax softmax_of(const Distillation& op, int row, const float* summaries = nullptr) {
  const int64_t width = op.student.shape.c;
  const int students = op.student.shape.n;
  Softmax softmax = row < students
                        ? Softmax{op.student.as<float>() + row * width, nullptr, op.classes,
                                  1 / op.student_temperature}
                        : Softmax{op.teacher.as<float>() + (row - students) * width,
                                  op.center.data(), op.classes, 1 / *op.teacher_temperature};
  if (summaries != nullptr) {
    softmax.largest = summaries[2 * row];
    softmax.log_sum = summaries[2 * row + 1];
  }
  return softmax;
}

// Adds term(j) for each vector of classes in [first, end). Only short runs are added in fp32, where
// one large probability would absorb the small ones.
template <class Term>
HWY_INLINE double sum_over_classes(int first, int end, const Term& term) {
  constexpr int kRun = 32 * kStep;
  const Channels d;
  double total = 0;
  for (; first < end; first += kRun) {
    Vector sum = hn::Zero(d);
    const int last = std::min(first + kRun, end);
    for (int j = first; j < last; j += kStep) sum = hn::Add(sum, term(j));
    total += hn::GetLane(hn::SumOfLanes(d, sum));
  }
  return total;
}

// Writes the row's `largest` and `log_sum`.
void summarize_row(const Distillation& op, int row, float* summaries) {
  const Channels d;
  Softmax softmax = softmax_of(op, row);
  Vector top = hn::Set(d, -INFINITY);
  for (int j = 0; j < op.classes; j += kStep)
    top = hn::Max(top, softmax.padded(softmax.centred(j), j, -INFINITY));
  softmax.largest = hn::GetLane(hn::MaxOfLanes(d, top));
  const double sum = sum_over_classes(
      0, op.classes, [softmax](int j) { return flushed_exp(softmax.log_probability(j)); });
  summaries[2 * row] = softmax.largest;
  summaries[2 * row + 1] = static_cast<float>(std::log(sum));
}

Blocks class_slices(const Distillation& op) { return {op.student.shape.c, kSlice, 16}; }

// Adds to `totals`.
void distill_slice(const Distillation& op, int image, int slice, const float* summaries,
                   double* totals) {
  const Channels d;
  const int first = class_slices(op).first(slice);
  const int count = class_slices(op).length(slice);
  // T_s of the two global views, and then of any local view.
  HWY_ALIGN float targets[kGlobalViews + 1][kSlice];
  for (int t = 0; t < kGlobalViews; ++t) {
    const Softmax teacher =
        softmax_of(op, op.student.shape.n + image * kGlobalViews + t, summaries);
    totals[kTeacherEntropy] -= sum_over_classes(0, count, [&](int j) {
      const Vector log_p = teacher.log_probability(first + j);
      return hn::Mul(store(flushed_exp(log_p), d, targets[1 - t] + j), log_p);
    });
  }
  for (int j = 0; j < count; j += kStep)
    store(hn::Add(load(d, targets[0] + j), load(d, targets[1] + j)), d, targets[2] + j);

  const bool has_gradient = static_cast<bool>(op.gradient);
  const Vector scale =
      hn::Set(d, has_gradient ? op.state->loss_scale * op.weight / op.student_temperature : 0);
  HWY_ALIGN float gradient[kSlice];
  for (int view = 0; view < kGlobalViews + op.local_views(); ++view) {
    const bool is_global = view < kGlobalViews;
    const int row = is_global ? image * kGlobalViews + view
                              : op.teacher.shape.n + image * op.local_views() + view - kGlobalViews;
    const Softmax student = softmax_of(op, row, summaries);
    const float* own_targets = targets[std::min(view, kGlobalViews)];
    const Vector teachers = hn::Set(d, is_global ? kGlobalViews - 1 : kGlobalViews);
    totals[kDistillationLoss] -= sum_over_classes(0, count, [&](int j) {
      const Vector log_q = student.log_probability(first + j);
      const Vector target = load(d, own_targets + j);
      if (has_gradient)
        store(hn::Mul(hn::MulSub(teachers, flushed_exp(log_q), target), scale), d, gradient + j);
      return hn::Mul(target, log_q);
    });
    if (has_gradient)
      narrow(std::span(gradient, count), op.gradient, int64_t{row} * op.student.shape.c + first);
  }
}

int count_slices(const Distillation& op) { return class_slices(op).count; }

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(summarize_row);
HWY_EXPORT(distill_slice);
HWY_EXPORT(count_slices);

namespace {

int count_rows(const Distillation& op) { return op.student.shape.n + op.teacher.shape.n; }

std::span<double> slice_totals(Workers& workers, const Distillation& op) {
  return workers.partial_sums(op.images() * HWY_DYNAMIC_DISPATCH(count_slices)(op) *
                              kDistillationTotals);
}

}  // namespace

void prepare(Workers& workers, const Distillation& op) {
  workers.reserve(2 * count_rows(op), 0);
  slice_totals(workers, op);
}

void run(Workers& workers, const Distillation& op) {
  prepare(workers, op);
  float* summaries = workers.shared();
  workers.for_each(count_rows(op), [&](int64_t row, float*) {
    HWY_DYNAMIC_DISPATCH(summarize_row)(op, row, summaries);
  });
  const int slices = HWY_DYNAMIC_DISPATCH(count_slices)(op);
  const std::span<double> parts = slice_totals(workers, op);
  workers.for_each(op.images() * slices, [&](int64_t task, float*) {
    const auto distill = HWY_DYNAMIC_DISPATCH(distill_slice);
    distill(op, task / slices, task % slices, summaries, &parts[task * kDistillationTotals]);
  });
  std::fill_n(op.totals.begin(), kDistillationTotals, 0.0);
  for (size_t i = 0; i < parts.size(); ++i) op.totals[i % kDistillationTotals] += parts[i];
}

}  // namespace simclr::cpu
#endif
