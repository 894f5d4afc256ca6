// DINO's last layer and loss, and the teacher's weights, against the reference.
#include "tests/reference/distillation.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/rig.h"

namespace simclr::test {
namespace {

constexpr Shape kPrototypeCases[] = {{2, 1, 1, 8}, {135, 1, 1, 40}, {7, 1, 1, 536}};

TEST_P(Operation, WeightNormBothWays) {
  for (const Shape shape : kPrototypeCases) {
    SCOPED_TRACE(::testing::Message() << shape.n << "x" << shape.c);
    const size_t used = shape.elements() - shape.c;  // the last row is padding
    const Values weights = joined(random(used, kF32, 0.01, 0.02), Values(shape.c));
    const WeightNorm forward{input<float>(weights), output(shape, type())};
    backend().run(forward);
    const Values normalized = read(forward.normalized);
    EXPECT_TRUE(close(normalized, reference::weight_norm(weights, shape.c), type()));
    EXPECT_EQ(part(normalized, used, shape.c), Values(shape.c));

    const Values g = random(shape.elements(), kF32, 0.5);
    const WeightNormBackward backward{forward.weights, shape.c, input<float>(g)};
    backend().run(backward);
    const Values gradient = read(backward.gradient);
    EXPECT_TRUE(close(gradient, reference::weight_norm_gradient(weights, shape.c, g), kF32));
    EXPECT_EQ(part(gradient, used, shape.c), Values(shape.c));
    expect_slopes(part(gradient, 0, used), kF32, part(weights, 0, used), [&](const Values& at) {
      return total(times(reference::weight_norm(at, shape.c), g));
    });
  }
}

TEST_P(Operation, WeightNormKeepsNaNInItsRow) {
  Values weights = random(16, kF32);
  weights[3] = NAN;
  const WeightNorm forward{input<float>(weights), output({2, 1, 1, 8}, type())};
  const WeightNormBackward backward{forward.weights, 8, input<float>(random(16, kF32))};
  backend().run(forward);
  backend().run(backward);
  for (const Values& got : {read(forward.normalized), read(backward.gradient)}) {
    for (int i = 0; i < 16; ++i) EXPECT_EQ(std::isnan(got[i]), i < 8) << i;
  }
}

struct DistillationCase {
  int images;
  int local_views;
  int classes;
  int width;
  double mean = 0;
  double stddev = 0.1;
};

constexpr DistillationCase kDistillationCases[] = {
    {1, 0, 3, 8},
    {3, 2, 1001, 1008},
    {2, kMostLocalViews, 37, 64},
    {2, 1, 2045, 4104},       // some tasks have only padding
    {5, 3, 50, 56, -20, 10},  // exponentials would overflow and underflow
    {1, 0, 65536, 65536}};

TEST_P(Operation, Distillation) {
  constexpr float kLossScale = 64;
  for (const DistillationCase& each : kDistillationCases) {
    SCOPED_TRACE(::testing::Message() << each.images << " images, " << each.classes << " classes");
    const Shape students{each.images * (kGlobalViews + each.local_views), 1, 1, each.width};
    const Shape teachers{each.images * kGlobalViews, 1, 1, each.width};
    double largest = 0;
    const auto padded_rows = [&](int rows, double mean) {
      Values values = random(rows * each.width, kF32, mean, each.stddev);
      for (size_t i = 0; i < values.size(); ++i) {
        largest = std::max(largest, std::abs(values[i]));
        if (static_cast<int>(i % each.width) >= each.classes) values[i] = NAN;
      }
      return values;
    };
    const Values student = padded_rows(students.n, each.mean);
    const Values teacher = padded_rows(teachers.n, each.mean);
    const reference::Distiller rule{each.classes, padded_rows(1, 0), 0.1F, 0.04F};
    Distillation op{.student = input(students, kF32, student),
                    .teacher = input(teachers, kF32, teacher),
                    .center = input<float>(rule.center),
                    .classes = each.classes,
                    .student_temperature = 0.1F,
                    .teacher_temperature = input<float>(Values{0.04}).data(),
                    .weight = 0.25F,
                    .totals = output<double>(kDistillationTotals)};
    backend().prepare(op);
    backend().run(op);
    const reference::Distilled want = reference::distillation(rule, student, teacher);
    // A log-probability is a few fp32 roundings of the largest logit off, and of its normaliser.
    const double log_error = 4e-7 * largest / rule.teacher_temperature + 2e-6;
    const Values totals = read(op.totals);
    EXPECT_TRUE(within(totals, {want.loss, want.teacher_entropy},
                       {log_error * want.loss, log_error * (want.teacher_entropy + teachers.n)}));

    op.state = input<UpdateState>(std::vector{UpdateState{.loss_scale = kLossScale}}).data();
    op.gradient = output(students, type());
    op.totals = output<double>(kDistillationTotals);
    backend().run(op);
    EXPECT_EQ(read(op.totals), totals);
    const double scale = kLossScale * op.weight;
    const Values gradient = scaled(read(op.gradient), 1 / scale);
    // What fp16's denormals and a flushed exponential lose. Padding must be exactly zero.
    const double floor = type() == DType::kF16 ? 0x1p-25 / scale : 1e-24;
    Values bounds = scaled(want.gradient_terms, log_error);
    for (size_t i = 0; i < bounds.size(); ++i) {
      if (!std::isnan(student[i]))
        bounds[i] += rounding_error(type()) * std::abs(want.gradient[i]) + floor;
    }
    EXPECT_TRUE(within(gradient, want.gradient, bounds));
    if (each.classes < 100) {
      expect_slopes(
          gradient, type(), student,
          [&](const Values& at) { return reference::distillation(rule, at, teacher).loss; },
          log_error);
    }
    release_buffers();
  }
}

TEST_P(Operation, DistillationPassesNaNOn) {
  const Shape shape{2, 1, 1, 8};
  for (const double fault : {NAN, INFINITY}) {
    for (const bool in_teacher : {false, true}) {
      Values student = random(shape.elements(), kF32);
      Values teacher = random(shape.elements(), kF32);
      (in_teacher ? teacher : student)[in_teacher ? 8 + 2 : 2] = fault;
      const Distillation op{.student = input(shape, kF32, student),
                            .teacher = input(shape, kF32, teacher),
                            .center = input<float>(Values(8)),
                            .classes = 7,
                            .student_temperature = 1,
                            .teacher_temperature = input<float>(Values{1}).data(),
                            .state = input<UpdateState>(std::vector<UpdateState>(1)).data(),
                            .gradient = output(shape, type()),
                            .totals = output<double>(kDistillationTotals)};
      backend().prepare(op);
      backend().run(op);
      EXPECT_TRUE(std::isnan(read(op.totals)[kDistillationLoss]));
      const Values gradient = read(op.gradient);
      for (int i = 0; i < 16; ++i) EXPECT_TRUE(i == 7 || std::isnan(gradient[i]) == (i < 8)) << i;
    }
  }
}

TEST_P(Operation, UpdateCenter) {
  constexpr int kCount = 6;
  for (const Shape shape : kPrototypeCases) {
    SCOPED_TRACE(::testing::Message() << shape.n << "x" << shape.c);
    const Values prototypes = random(shape.elements(), type());
    const Values inputs = random(kCount * shape.c, kF32, 0.5);
    const Values center = random(shape.n, kF32);
    const UpdateCenter op{input(shape, type(), prototypes),
                          input<double>(reference::channel_sums(inputs, shape.c)), kCount, 0.25F,
                          input<float>(center)};
    backend().run(op);
    const Values mean = reference::mean_output(prototypes, inputs, shape.c);
    EXPECT_TRUE(close(read(op.center), reference::moving_average(center, mean, 0.75), kF32));
  }
}

TEST_P(Operation, MovingAverage) {
  for (const int count : {8, 20008}) {
    const Values student = random(count, kF32);
    const Values teacher = random(count, kF32);
    MovingAverage op{input<float>(student), input<float>(Values{0x1p-8}).data(),
                     input<float>(teacher)};
    if (type() != kF32) op.low_precision = output({1, 1, 1, count}, type());
    backend().run(op);
    const Values got = read(op.teacher);
    EXPECT_TRUE(close(got, reference::moving_average(teacher, student, 1 - 0x1p-8), kF32, 1e-8));
    if (op.low_precision) {
      EXPECT_TRUE(close(read(op.low_precision), got, type(), 1e-7));
    }
  }
}

TEST_P(Operation, WidenAndConvertBack) {
  for (const DType stored : {type(), kF32}) {
    const Shape shape{1, 1, 1, stored == type() ? 66008 : 8};
    const Values values = random(shape.c, stored);
    const Widen widen{input(shape, stored, values), output<float>(shape.c)};
    backend().run(widen);
    EXPECT_TRUE(read(widen.values) == values);
    const Convert convert{widen.values, output(shape, stored)};
    backend().run(convert);
    EXPECT_TRUE(read(convert.low_precision) == values);
  }
}

}  // namespace
}  // namespace simclr::test
