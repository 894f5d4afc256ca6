// The operations on fp32 matrices, and VICReg's and Barlow Twins' gradient, against the reference.
#include "tests/reference/matrix.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/rig.h"

namespace simclr::test {
namespace {

// Makes matrices with NaN between their rows, and nothing after the last.
class Matrices {
 public:
  using Upload = std::function<std::span<float>(const Values&)>;

  Matrices(Backend& backend, Upload upload) : backend_(backend), upload_(std::move(upload)) {}

  // No two matrices in a row have the same gap.
  Matrix input(const Values& values, int columns) {
    const int rows = values.size() / columns;
    const int stride = (columns + 3) / 4 * 4 + 4 * (made_++ % 3);
    Values spread((rows - 1) * stride + columns, NAN);
    for (int i = 0; i < rows; ++i) std::copy_n(&values[i * columns], columns, &spread[i * stride]);
    return {upload_(spread).data(), rows, columns, stride};
  }
  Matrix output(int rows, int columns) { return input(Values(rows * columns, NAN), columns); }

  // Checks the gaps too.
  Values read(const Matrix& matrix) const {
    std::vector<float> spread((matrix.rows - 1) * matrix.stride + matrix.columns);
    backend_.download(std::as_writable_bytes(std::span(spread)),
                      std::as_bytes(std::span(matrix.data, spread.size())));
    Values values;
    int written_gaps = 0;
    for (size_t i = 0; i < spread.size(); ++i) {
      const bool is_gap = static_cast<int>(i % matrix.stride) >= matrix.columns;
      if (!is_gap) values.push_back(spread[i]);
      written_gaps += is_gap && !std::isnan(spread[i]);
    }
    EXPECT_EQ(written_gaps, 0);
    return values;
  }

 private:
  Backend& backend_;
  Upload upload_;
  int made_ = 0;
};

// Rows and columns. The last two have more than one tile on every back end, down and across.
constexpr std::pair<int, int> kColumnCases[] = {{3, 8}, {33, 40}, {261, 24}, {35, 536}};

Values rows_of(const Values& values, int columns, int first, int count) {
  return part(values, first * columns, count * columns);
}

std::vector<size_t> nan_places(const Values& values) {
  std::vector<size_t> places;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) places.push_back(i);
  }
  return places;
}

TEST_P(Operation, MatrixProduct) {
  Matrices matrices(backend(), [&](const Values& values) { return input<float>(values); });
  const int cases[][3] = {{1, 3, 8},    {1, 8, 3},     {5, 1, 1},    {7, 66, 13},  {9, 199, 7},
                          {270, 17, 9}, {6, 21, 1029}, {3, 67, 515}, {50700, 3, 2}};
  for (const auto& [m, n, k] : cases) {
    for (const bool transposes : {false, true}) {
      SCOPED_TRACE(::testing::Message() << m << "x" << n << "x" << k << (transposes ? " NT" : ""));
      const Values a = random(m * k, kF32);
      const Values b = random(n * k, kF32);
      const MatrixProduct op{matrices.input(a, k), matrices.input(b, transposes ? k : n),
                             transposes, -0.75F, matrices.output(m, n)};
      backend().prepare(op);
      backend().run(op);
      const GemmLayout layout = transposes ? GemmLayout::kNT : GemmLayout::kNN;
      EXPECT_TRUE(close(matrices.read(op.c),
                        scaled(reference::gemm(layout, m, n, k, a, b), op.scale), kF32));
      release_buffers();
    }
  }
}

// A small GPU splits the sums of the short product over blocks, and not those of the tall one.
TEST_P(Operation, MatrixProductOfARowIgnoresTheOtherRows) {
  constexpr int kRows = 131;
  constexpr int kColumns = 65;
  constexpr int kLength = 1027;
  Matrices matrices(backend(), [&](const Values& values) { return input<float>(values); });
  Values a = random(kRows * kLength, kF32);
  a[2 * kLength - 1] = NAN;
  MatrixProduct op{matrices.input(a, kLength),
                   matrices.input(random(kColumns * kLength, kF32), kLength), true, 0.3F,
                   matrices.output(kRows, kColumns)};
  backend().prepare(op);
  backend().run(op);
  const Values all = matrices.read(op.c);
  EXPECT_EQ(nan_places(all).size(), kColumns);
  EXPECT_EQ(nan_places(rows_of(all, kColumns, 1, 1)).size(), kColumns);

  op.a = op.a.row_range(kRows - 7, 7);
  op.c = matrices.output(7, kColumns);
  backend().prepare(op);
  backend().run(op);
  EXPECT_EQ(matrices.read(op.c), rows_of(all, kColumns, kRows - 7, 7));
}

TEST_P(Operation, ScaleMatrix) {
  Matrices matrices(backend(), [&](const Values& values) { return input<float>(values); });
  const UpdateState* state = input<UpdateState>(std::vector{UpdateState{.loss_scale = 8}}).data();
  for (const auto& [rows, columns] : kColumnCases) {
    const Values values = random(rows * columns, kF32);
    ScaleMatrix op{matrices.input(values, columns), 0.3F, nullptr, matrices.output(rows, columns)};
    backend().run(op);
    EXPECT_TRUE(close(matrices.read(op.out), scaled(values, op.scale), kF32, 0));
    op.state = state;
    backend().run(op);
    EXPECT_TRUE(close(matrices.read(op.out), scaled(values, 8 * op.scale), kF32, 0));
  }
}

TEST_P(Operation, ColumnSums) {
  Matrices matrices(backend(), [&](const Values& values) { return input<float>(values); });
  for (const auto& [rows, columns] : kColumnCases) {
    SCOPED_TRACE(::testing::Message() << rows << "x" << columns);
    const Values a = random(rows * columns, kF32, 30);
    const Values b = random(rows * columns, kF32, 30);
    ColumnSums op{matrices.input(a, columns), matrices.input(b, columns),
                  output<double>(2 * columns)};
    backend().prepare(op);
    const auto expect = [&](const Values& want) {
      backend().run(op);
      EXPECT_TRUE(within(read(op.sums), want, scaled(want, 1e-13)));
    };
    expect(reference::column_sums(a, b, columns));
    op.b = op.a;
    expect(reference::column_sums(a, a, columns));
  }
}

TEST_P(Operation, ColumnSumsKeepNaNInItsColumn) {
  Values values = random(3 * 8, kF32);
  values[8 + 5] = NAN;
  const Matrix x = Matrix::dense(input<float>(values), 8);
  const ColumnSums sums{x, x, output<double>(16)};
  backend().prepare(sums);
  backend().run(sums);
  EXPECT_EQ(nan_places(read(sums.sums)), (std::vector<size_t>{5, 13}));
  backend().run(Standardize{.x = x, .sums = sums.sums, .count = 3, .out = x});
  EXPECT_EQ(nan_places(read(std::span(x.data, values.size()))), (std::vector<size_t>{5, 13, 21}));
}

// This rank has all rows but the first, and the last column is padding.
TEST_P(Operation, StandardizeBothWays) {
  Matrices matrices(backend(), [&](const Values& values) { return input<float>(values); });
  bool in_place = false;
  for (const auto& each : kColumnCases) {
    const int rows = each.first + 1;
    const int columns = each.second;
    SCOPED_TRACE(::testing::Message() << rows << "x" << columns);
    in_place = !in_place;
    const auto own = [&](const Values& all) { return rows_of(all, columns, 1, rows - 1); };
    Values x = random(rows * columns, kF32, 4, 0.5);
    Values g = random(rows * columns, kF32, 0.5);
    for (int i = columns - 1; i < rows * columns; i += columns) x[i] = g[i] = 0;
    const Values running = random(2 * columns, kF32, 2, 0.3);

    Standardize forward{.x = matrices.input(own(x), columns),
                        .sums = input<double>(reference::column_sums(x, x, columns)),
                        .count = static_cast<double>(rows),
                        .scales = false,
                        .out = matrices.output(rows - 1, columns)};
    backend().run(forward);
    EXPECT_TRUE(
        close(matrices.read(forward.out), own(reference::standardize(x, columns, false)), kF32));

    forward.scales = true;
    forward.running_mean = input<float>(part(running, 0, columns));
    forward.running_variance = input<float>(part(running, columns, columns));
    if (in_place) forward.out = forward.x;
    backend().run(forward);
    const Values out = reference::standardize(x, columns);
    EXPECT_TRUE(close(matrices.read(forward.out), own(out), kF32));
    const reference::ColumnMoments moments = reference::column_moments(x, columns);
    const Values batch = joined(moments.means, scaled(moments.variances, rows / (rows - 1.0)));
    EXPECT_TRUE(close(joined(read(forward.running_mean), read(forward.running_variance)),
                      plus(scaled(running, 0.9), scaled(batch, 0.1)), kF32, 1e-9));

    const Matrix gradient = matrices.input(own(g), columns);
    const StandardizeBackward backward{gradient,
                                       forward.out,
                                       forward.sums,
                                       forward.count,
                                       input<double>(reference::column_sums(g, out, columns)),
                                       in_place ? gradient : matrices.output(rows - 1, columns)};
    backend().run(backward);
    const Values dx = matrices.read(backward.dx);
    EXPECT_TRUE(close(dx, own(reference::standardize_gradient(x, columns, g)), kF32));
    expect_slopes(dx, kF32, own(x), [&](const Values& at) {
      return total(times(reference::standardize(joined(part(x, 0, columns), at), columns), g));
    });
    release_buffers();
  }
}

// Only the inputs are made as kernels/math/decorrelation.h says. This rank has all rows but the
// first.
TEST_P(Operation, DecorrelationGradient) {
  Matrices matrices(backend(), [&](const Values& values) { return input<float>(values); });
  constexpr float kLossScale = 8;
  const int cases[][3] = {{4, 8, 8}, {7, 19, 24}, {140, 13, 16}, {5, 131, 136}};
  for (const auto& each : cases) {
    for (const bool is_barlow : {false, true}) {
      const int images = each[0];
      const int dimensions = each[1];
      const int width = each[2];
      SCOPED_TRACE(::testing::Message()
                   << images << "x" << dimensions << (is_barlow ? ", Barlow Twins" : ", VICReg"));
      DecorrelationRule rule{DecorrelationKind::kVicreg, 1.0 * images, 1.0 * dimensions, 25, 20, 2};
      if (is_barlow) rule = {DecorrelationKind::kBarlow, rule.images, rule.dimensions, 1, 0, 0.05};
      // Columns lie on both sides of VICReg's hinge, and the views are alike.
      Values raw = random(images * width, kF32, 0.5);
      Values other_raw = random(images * width, kF32, -0.2, 0.7);
      for (int i = 0; i < images * width; ++i) {
        raw[i] *= i % width >= dimensions ? 0 : (i % 2 == 0 ? 0.5 : 2);
        other_raw[i] = i % width >= dimensions ? 0 : other_raw[i] + 0.5 * raw[i];
      }
      const Values x = reference::standardize(raw, width, is_barlow);
      const Values y = reference::standardize(other_raw, width, is_barlow);
      const Values& z = is_barlow ? y : x;
      const Values gram = reference::gemm(GemmLayout::kNT, images, images, width, z, z);
      const Values p = reference::gemm(GemmLayout::kNN, images, width, images, gram, x);

      const auto sums = [&](const Values& a, const Values& b) {
        return input<double>(reference::column_sums(a, b, width)).data();
      };
      const auto own = [&](const Values& all) { return rows_of(all, width, 1, images - 1); };
      const double* raw_sums = sums(raw, raw);
      const Matrix product = matrices.input(own(p), width);
      const DecorrelationGradient op{
          rule,
          {raw_sums, raw_sums + width, sums(other_raw, other_raw), sums(x, y) + width,
           sums(x, p) + width},
          matrices.input(own(x), width),
          matrices.input(own(y), width),
          product,
          input<UpdateState>(std::vector{UpdateState{.loss_scale = kLossScale}}).data(),
          images % 2 == 0 ? product : matrices.output(images - 1, width)};
      backend().run(op);
      const Values gradient = scaled(matrices.read(op.gradient), 1 / kLossScale);
      EXPECT_TRUE(
          close(gradient, own(reference::decorrelation_gradient(rule, raw, other_raw)), kF32));
      for (size_t i = 0; i < gradient.size(); ++i)
        EXPECT_TRUE(static_cast<int>(i % width) < dimensions || gradient[i] == 0) << i;
      expect_slopes(gradient, kF32, own(raw), [&](const Values& at) {
        return reference::decorrelation_loss(rule, joined(part(raw, 0, width), at), other_raw);
      });
      release_buffers();
    }
  }
}

}  // namespace
}  // namespace simclr::test
