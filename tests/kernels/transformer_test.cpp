// The layers of a transformer block against the reference.
#include "tests/reference/transformer.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/rig.h"

namespace simclr::test {
namespace {

::testing::Message describe_rows(Shape s) {
  return ::testing::Message() << s.n << " views of " << s.h << " tokens, width " << s.c;
}

Values magnitudes(Values values) {
  for (double& value : values) value = std::abs(value);
  return values;
}

double root_mean_square(const Values& values) {
  return std::sqrt(total(times(values, values)) / values.size());
}

// As close(), with a further bound for each value.
::testing::AssertionResult close_within(const Values& got, const Values& want, DType stored,
                                        const Values& further) {
  const Values floor(want.size(), kArithmeticError * root_mean_square(want));
  return within(got, want,
                plus(plus(scaled(magnitudes(want), rounding_error(stored)), floor), further));
}

// ---- Linear layers ----

struct LinearCase {
  Shape x;
  int outputs;

  Shape weights() const { return {outputs, 1, 1, x.c}; }
  Shape y() const { return {x.n, x.h, 1, outputs}; }
  int rows() const { return x.n * x.h; }
};

constexpr LinearCase kLinearCases[] = {
    {{3, 5, 1, 24}, 72},  {{1, 1, 1, 8}, 8},    {{4, 37, 1, 72}, 24},
    {{2, 65, 1, 8}, 200}, {{7, 1, 1, 200}, 8},  {{3, 5, 1, 520}, 24},
    {{2, 5, 1, 24}, 264}, {{9, 130, 1, 8}, 24}, {{2, 37, 1, 64}, 128}};

struct LinearOptions {
  bool y = false;
  bool gelu = false;
  bool sum = false;
  bool layer_scale = false;
  bool drop_path = false;
};

// Every combination, or else each epilogue with all of its arguments.
std::vector<LinearOptions> linear_options(bool every) {
  std::vector<LinearOptions> options = {{.y = true}, {.y = true, .gelu = true}};
  if (every) options.push_back({.gelu = true});
  for (int bits = every ? 0 : 7; bits < 8; ++bits) {
    options.push_back({(bits & 1) != 0, false, true, (bits & 2) != 0, (bits & 4) != 0});
  }
  return options;
}

// Every third view is dropped. The others' scales differ, so that a row cannot take another's.
Values drop_path_of(int views) {
  Values scales(views);
  for (int view = 0; view < views; ++view) scales[view] = view % 3 == 2 ? 0 : 1.25 + view / 8.0;
  return scales;
}

TEST_P(Operation, VitLinear) {
  for (const LinearCase& c : kLinearCases) {
    SCOPED_TRACE(describe_rows(c.x) << " to " << c.outputs);
    const Values x = random(c.x.elements(), type());
    const Values weights = random(c.weights().elements(), type(), 0, 1 / std::sqrt(c.x.c));
    const Values bias = random(c.outputs, DType::kF32);
    const Values u = reference::linear(x, weights, bias);
    // The GELU may be that of u as it is stored, which is what the backward pass sees.
    const Values gelu_slack =
        scaled(magnitudes(times(u, reference::gelu_derivative(u))), rounding_error(type()));
    for (const LinearOptions& with : linear_options(&c == kLinearCases)) {
      SCOPED_TRACE(::testing::Message()
                   << "y " << with.y << ", gelu " << with.gelu << ", sum " << with.sum
                   << ", layer scale " << with.layer_scale << ", drop path " << with.drop_path);
      const Values residual = with.sum ? random(u.size(), DType::kF32) : Values();
      const Values layer_scale = with.layer_scale ? random(c.outputs, DType::kF32) : Values();
      const Values drop_path = with.drop_path ? drop_path_of(c.x.n) : Values();
      Linear op{input(c.x, type(), x), input(c.weights(), type(), weights), input<float>(bias)};
      if (with.y) op.y = output(c.y(), type());
      if (with.gelu) op.gelu = output(c.y(), type());
      if (with.sum) op.residual = input(c.y(), DType::kF32, residual);
      if (with.sum) op.sum = output(c.y(), DType::kF32);
      if (with.layer_scale) op.scales.layer_scale = input<float>(layer_scale);
      if (with.drop_path) op.scales.drop_path = input<float>(drop_path);
      backend().prepare(op);
      backend().run(op);

      if (with.y) {
        EXPECT_TRUE(close(read(op.y), u, type()));
      }
      if (with.gelu) {
        EXPECT_TRUE(close_within(read(op.gelu), reference::gelu(u), type(), gelu_slack));
      }
      if (with.sum) {
        const Values branch = reference::scaled_branch(c.y(), u, layer_scale, drop_path);
        EXPECT_TRUE(close(read(op.sum), plus(residual, branch), DType::kF32));
      }
      release_buffers();
    }
  }
}

TEST_P(Operation, VitLinearInputGradient) {
  for (const LinearCase& c : kLinearCases) {
    SCOPED_TRACE(describe_rows(c.x) << " to " << c.outputs);
    const Values dy = random(c.y().elements(), type());
    const Values weights = random(c.weights().elements(), type(), 0, 0.25);
    const Values dx = reference::gemm(GemmLayout::kNN, c.rows(), c.x.c, c.outputs, dy, weights);
    LinearInputGradient op{.dy = input(c.y(), type(), dy),
                           .weights = input(c.weights(), type(), weights),
                           .dx = output(c.x, type())};
    backend().prepare(op);
    backend().run(op);
    EXPECT_TRUE(close(read(op.dx), dx, type()));

    const Values u = random(dx.size(), type(), 0, 2);
    op.gelu_input = input(c.x, type(), u);
    op.gelu_output = output(c.x, type());
    op.dx = output(c.x, type());
    backend().prepare(op);
    backend().run(op);
    EXPECT_TRUE(close(read(op.dx), times(dx, reference::gelu_derivative(u)), type()));
    EXPECT_TRUE(close(read(op.gelu_output), reference::gelu(u), type()));
    release_buffers();
  }
}

// The weights are the identity, so that the GELU sees exactly these values.
TEST_P(Operation, VitGeluOverAWideRange) {
  Values u;
  for (int sixteenths = -192; sixteenths < 192; ++sixteenths) u.push_back(sixteenths / 16.0);
  for (int exponent = -12; exponent < 16; ++exponent) {
    u = joined(u, {std::ldexp(1.75, exponent), std::ldexp(-1.75, exponent)});
  }
  Values identity(64);
  for (int i = 0; i < 8; ++i) identity[9 * i] = 1;
  const Shape shape{1, static_cast<int>(u.size() / 8), 1, 8};
  const Linear forward{.x = input(shape, type(), u),
                       .weights = input({8, 1, 1, 8}, type(), identity),
                       .bias = input<float>(Values(8)),
                       .gelu = output(shape, type())};
  const LinearInputGradient backward{input(shape, type(), Values(u.size(), 1)), forward.weights,
                                     forward.x, output(shape, type()), output(shape, type())};
  backend().prepare(forward);
  backend().prepare(backward);
  backend().run(forward);
  backend().run(backward);

  // Not close(), whose slack would follow the largest values.
  const auto matches = [&](const Tensor& got, const Values& want) {
    return within(read(got), want,
                  plus(scaled(magnitudes(want), rounding_error(type()) + kArithmeticError),
                       Values(want.size(), kArithmeticError)));
  };
  EXPECT_TRUE(matches(forward.gelu, reference::gelu(u)));
  EXPECT_TRUE(matches(backward.gelu_output, reference::gelu(u)));
  EXPECT_TRUE(matches(backward.dx, reference::gelu_derivative(u)));
}

TEST_P(Operation, VitLinearWeightGradient) {
  std::vector cases(std::begin(kLinearCases), std::end(kLinearCases));
  cases.push_back({{1, 5, 1, 200}, 200});  // several blocks along both axes
  cases.push_back({{33, 125, 1, 8}, 16});  // a sum that is split into parts
  for (const LinearCase& c : cases) {
    SCOPED_TRACE(describe_rows(c.x) << " to " << c.outputs);
    const Values x = random(c.x.elements(), type());
    const Values dy = random(c.y().elements(), type());
    const LinearWeightGradient op{input(c.x, type(), x), input(c.y(), type(), dy),
                                  output<float>(c.weights().elements()), output<float>(c.outputs)};
    backend().prepare(op);
    backend().run(op);
    EXPECT_TRUE(close(read(op.weight_gradient),
                      reference::gemm(GemmLayout::kTN, c.outputs, c.x.c, c.rows(), dy, x),
                      DType::kF32));
    EXPECT_TRUE(close_sums(read(op.bias_gradient), dy, DType::kF32));
    release_buffers();
  }
}

// For the operations that treat each row by itself.
constexpr Shape kRowCases[] = {{1, 1, 1, 8},    {3, 5, 1, 24},   {4, 37, 1, 72},
                               {1, 65, 1, 200}, {5, 130, 1, 8},  {7, 1, 1, 392},
                               {1, 5, 1, 776},  {2, 3, 1, 1032}, {2, 5, 1, kWidestLayerNorm}};

TEST_P(Operation, VitBranchBackward) {
  for (const Shape shape : kRowCases) {
    const Values gradient = random(shape.elements(), DType::kF32);
    const Values y = random(shape.elements(), type());
    for (int scales = 0; scales < 4; ++scales) {
      const Values layer_scale = scales % 2 == 1 ? random(shape.c, DType::kF32) : Values();
      const Values drop_path = scales >= 2 ? drop_path_of(shape.n) : Values();
      SCOPED_TRACE(describe_rows(shape)
                   << ", layer scale " << scales % 2 << ", drop path " << scales / 2);
      BranchBackward op{.sum_gradient = input(shape, DType::kF32, gradient),
                        .dy = output(shape, type())};
      if (!drop_path.empty()) op.scales.drop_path = input<float>(drop_path);
      if (!layer_scale.empty()) {
        op.scales.layer_scale = input<float>(layer_scale);
        op.y = input(shape, type(), y);
        op.layer_scale_gradient = output<float>(shape.c);
      }
      backend().prepare(op);
      backend().run(op);

      EXPECT_TRUE(close(read(op.dy),
                        reference::scaled_branch(shape, gradient, layer_scale, drop_path), type()));
      if (!layer_scale.empty()) {
        const Values terms = reference::scaled_branch(shape, times(gradient, y), {}, drop_path);
        EXPECT_TRUE(close_sums(read(op.layer_scale_gradient), terms, DType::kF32));
      }
      release_buffers();
    }
  }
}

// ---- Layer normalisation ----

// Of every five rows of normal deviates, the first stays. The others get a mean that leaves a
// one-pass variance nothing but noise, a few huge values, a variance near epsilon, and none at all.
Values with_hard_rows(Values x, int width) {
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t row = i / width;
    const size_t column = (i + row) % width;
    if (row % 5 == 1) x[i] = 1000 + x[i] / 2;
    if (row % 5 == 2 && column == 1) x[i] = 500;
    if (row % 5 == 2 && column == 6) x[i] = -800;
    if (row % 5 == 3) x[i] /= 512;
    if (row % 5 == 4) x[i] = 3;
    x[i] = static_cast<float>(x[i]);
  }
  return x;
}

reference::RowMoments as_moments(const std::vector<RowStatistics>& statistics) {
  reference::RowMoments moments;
  for (const RowStatistics& row : statistics) {
    moments.means.push_back(row.mean);
    moments.inverse_stddevs.push_back(row.inverse_stddev);
  }
  return moments;
}

TEST_P(Operation, VitLayerNorm) {
  for (const Shape shape : kRowCases) {
    SCOPED_TRACE(describe_rows(shape));
    const Values x = with_hard_rows(random(shape.elements(), DType::kF32), shape.c);
    const Values weight = random(shape.c, DType::kF32, 0.5, 1);
    const Values bias = random(shape.c, DType::kF32);
    const LayerNorm op{input(shape, DType::kF32, x), input<float>(weight),
                       input<float>(bias),           shape.n % 2 == 0 ? 1e-5F : 1e-6F,
                       output(shape, type()),        output<RowStatistics>(shape.pixels())};
    backend().run(op);

    // An fp32 mean is off by a few roundings of the row's values, and y inherits that.
    const reference::RowMoments want = reference::row_moments(x, shape.c, op.epsilon);
    Values mean_bounds;
    Values slack;
    for (int row = 0; row < shape.pixels(); ++row) {
      mean_bounds.push_back(32 * rounding_error(DType::kF32) *
                            root_mean_square(part(x, row * shape.c, shape.c)));
      const double shift = mean_bounds.back() * want.inverse_stddevs[row];
      for (const double factor : weight) slack.push_back(shift * std::abs(factor));
    }
    const reference::RowMoments got = as_moments(fetch(op.statistics));
    EXPECT_TRUE(within(got.means, want.means, mean_bounds));
    EXPECT_TRUE(within(got.inverse_stddevs, want.inverse_stddevs,
                       scaled(want.inverse_stddevs, kArithmeticError)));
    const Values y = reference::layer_norm(x, want, weight, bias);
    EXPECT_TRUE(
        close_within(read(op.y), y, type(), plus(slack, scaled(magnitudes(y), kArithmeticError))));
    release_buffers();
  }
}

TEST_P(Operation, VitLayerNormBackward) {
  for (const Shape shape : kRowCases) {
    const Values x = with_hard_rows(random(shape.elements(), DType::kF32), shape.c);
    const Values weight = random(shape.c, DType::kF32, 0.5, 1);
    const Values dy = random(x.size(), type());
    const reference::RowMoments exact = reference::row_moments(x, shape.c, 1e-6);
    std::vector<RowStatistics> statistics(shape.pixels());
    for (size_t row = 0; row < statistics.size(); ++row) {
      statistics[row] = {static_cast<float>(exact.means[row]),
                         static_cast<float>(exact.inverse_stddevs[row])};
    }
    const reference::RowMoments moments = as_moments(statistics);
    for (const bool with_skip : {false, true}) {
      SCOPED_TRACE(describe_rows(shape) << ", skip " << with_skip);
      const Values skip = with_skip ? random(x.size(), DType::kF32) : Values(x.size());
      const Tensor dx = with_skip ? input(shape, DType::kF32, skip) : output(shape, DType::kF32);
      const LayerNormBackward op{.x = input(shape, DType::kF32, x),
                                 .weight = input<float>(weight),
                                 .statistics = input<RowStatistics>(statistics),
                                 .dy = input(shape, type(), dy),
                                 .skip = with_skip ? dx : Tensor(),
                                 .dx = dx,
                                 .weight_gradient = output<float>(shape.c),
                                 .bias_gradient = output<float>(shape.c)};
      backend().prepare(op);
      backend().run(op);

      // Row by row, because their sizes differ by orders of magnitude.
      const Values got = read(dx);
      const Values want = plus(reference::layer_norm_input_gradient(x, moments, weight, dy), skip);
      for (size_t first = 0; first < want.size(); first += shape.c) {
        const Values row = part(want, first, shape.c);
        ASSERT_TRUE(close_within(part(got, first, shape.c), row, DType::kF32,
                                 scaled(magnitudes(row), kArithmeticError)))
            << "row " << first / shape.c;
      }
      EXPECT_TRUE(close_sums(read(op.weight_gradient),
                             times(dy, reference::standardized(x, moments)), DType::kF32));
      EXPECT_TRUE(close_sums(read(op.bias_gradient), dy, DType::kF32));
      release_buffers();
    }
  }
}

// ---- Attention ----

struct AttentionCase {
  AttentionShape shape;
  double stddev = 1;  // of q and k; the scores' is its square
  double offset = 0;  // the mean of q, and minus that of k

  Shape rows(int parts = 1) const { return {shape.views, shape.tokens, 1, parts * shape.width()}; }
};

constexpr AttentionCase kAttentionCases[] = {
    // {views, tokens, heads, head_size}
    {{1, 1, 1, 8}},
    {{3, 1, 2, 64}},
    {{3, 5, 3, 8}},
    {{2, 37, 3, 24}},
    {{2, 65, 1, 32}},
    {{1, 130, 2, 64}},
    {{1, 64, 1, 48}},
    {{1, 37, 2, 80}},
    {{1, 17, 1, 104}},
    {{1, 65, 1, kLargestHeadSize}},
    {{1, 261, 1, 8}},
    // Scores whose exponentials overflow in fp32
    {{1, 130, 1, 32}, 8},
    {{2, 5, 1, 64}, 8},
    // Scores near -110, whose exponentials underflow, and which a padding key's 0 would outweigh
    {{1, 69, 2, 24}, 1, 4.75}};

::testing::Message describe(const AttentionCase& c) {
  return describe_rows(c.rows()) << ", heads " << c.shape.heads << ", stddev " << c.stddev
                                 << ", offset " << c.offset;
}

// The inverse of reference::split_qkv.
Values interleaved(int width, const reference::Qkv& parts) {
  Values qkv;
  for (size_t first = 0; first < parts.q.size(); first += width) {
    for (const Values* values : {&parts.q, &parts.k, &parts.v}) {
      for (int c = 0; c < width; ++c) qkv.push_back((*values)[first + c]);
    }
  }
  return qkv;
}

// The relative error of a probability or a score's gradient. Either may be rounded to the
// activation type, and the exponential turns a score's absolute error into a relative one.
double probability_error(const reference::Attended& attended, DType type) {
  const double largest_score = std::ranges::max(magnitudes(attended.log_sums));
  return rounding_error(type) + kArithmeticError * std::max(1.0, largest_score / 10);
}

TEST_P(Operation, VitAttention) {
  for (const AttentionCase& c : kAttentionCases) {
    SCOPED_TRACE(describe(c));
    const size_t count = c.rows().elements();
    const reference::Qkv qkv{random(count, type(), c.offset, c.stddev),
                             random(count, type(), -c.offset, c.stddev), random(count, type())};
    const reference::Attended want = reference::attention(c.shape, qkv);
    const Attention op{c.shape, input(c.rows(3), type(), interleaved(c.shape.width(), qkv)),
                       output(c.rows(), type()), output<float>(want.log_sums.size())};
    backend().prepare(op);
    backend().run(op);

    // The error is in each term of the numerator, and in the denominator.
    const double error = probability_error(want, type());
    const Values sizes = plus(reference::mix_rows(c.shape, want.probabilities, magnitudes(qkv.v)),
                              magnitudes(want.out));
    EXPECT_TRUE(close_within(read(op.out), want.out, type(), scaled(sizes, error)));
    EXPECT_TRUE(within(read(op.log_sums), want.log_sums, Values(want.log_sums.size(), error)));
    release_buffers();
  }
}

// What a score gradient's error is relative to. It is p * (dp - out . out_gradient), scaled, and
// the rounding of `out` remains where that difference cancels.
Values score_gradient_sizes(const AttentionShape& shape, const reference::Qkv& qkv,
                            const reference::Attended& forward, const Values& out_gradient) {
  const Values terms = times(forward.out, out_gradient);
  const Values squares =
      reference::row_products(shape, times(terms, terms), Values(terms.size(), 1));
  Values sizes = magnitudes(reference::score_gradient(shape, qkv, out_gradient));
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] =
        2 * sizes[i] + 4 * forward.probabilities[i] * std::sqrt(squares[i] / shape.head_size);
  }
  return sizes;
}

TEST_P(Operation, VitAttentionBackward) {
  for (const AttentionCase& c : kAttentionCases) {
    SCOPED_TRACE(describe(c));
    const size_t count = c.rows().elements();
    const reference::Qkv qkv{random(count, type(), c.offset, c.stddev),
                             random(count, type(), -c.offset, c.stddev), random(count, type())};
    const Values out_gradient = random(count, type());
    const reference::Attended forward = reference::attention(c.shape, qkv);
    const AttentionBackward op{c.shape,
                               input(c.rows(3), type(), interleaved(c.shape.width(), qkv)),
                               input(c.rows(), type(), forward.out),
                               input<float>(forward.log_sums),
                               input(c.rows(), type(), out_gradient),
                               output(c.rows(3), type())};
    backend().prepare(op);
    backend().run(op);

    const double error = probability_error(forward, type());
    const Values score_errors =
        scaled(score_gradient_sizes(c.shape, qkv, forward, out_gradient), error);
    const reference::Qkv slack{
        reference::mix_rows(c.shape, score_errors, magnitudes(qkv.k)),
        reference::mix_rows_transposed(c.shape, score_errors, magnitudes(qkv.q)),
        reference::mix_rows_transposed(c.shape, scaled(forward.probabilities, error),
                                       magnitudes(out_gradient))};
    const reference::Qkv got = reference::split_qkv(c.shape, read(op.qkv_gradient));
    const reference::Qkv want = reference::attention_gradient(c.shape, qkv, out_gradient);
    EXPECT_TRUE(close_within(got.q, want.q, type(), slack.q));
    EXPECT_TRUE(close_within(got.k, want.k, type(), slack.k));
    EXPECT_TRUE(close_within(got.v, want.v, type(), slack.v));
    release_buffers();
  }
}

// ---- NaN ----

// Two views of five tokens.
constexpr Shape kNanTokens{2, 5, 1, 24};

// The value is in the first view's last token.
Values with_nan(Values values, int column) {
  const size_t width = values.size() / kNanTokens.pixels();
  values[(kNanTokens.h - 1) * width + column] = NAN;
  return values;
}

::testing::AssertionResult has_nan_where(const Values& got, const Values& want) {
  const auto flags = [](Values values) {
    for (double& value : values) value = std::isnan(value) ? 1 : 0;
    return values;
  };
  return within(flags(got), flags(want), Values(want.size()));
}

TEST_P(Operation, VitRowsPassNanOn) {
  const Shape shape = kNanTokens;
  const Values x = with_nan(random(shape.elements(), type()), 3);
  const Values weights = random(shape.c * shape.c, type());
  const Values bias = random(shape.c, DType::kF32);
  const Linear linear{input(shape, type(), x), input({shape.c, 1, 1, shape.c}, type(), weights),
                      input<float>(bias), output(shape, type()), output(shape, type())};
  const LinearInputGradient gradient{input(shape, type(), random(x.size(), type())), linear.weights,
                                     linear.x, output(shape, type()), output(shape, type())};
  const LayerNorm norm{
      input(shape, DType::kF32, x),         linear.bias, linear.bias, 1e-6F, output(shape, type()),
      output<RowStatistics>(shape.pixels())};
  backend().prepare(linear);
  backend().prepare(gradient);
  backend().run(linear);
  backend().run(gradient);
  backend().run(norm);

  const Values whole_row = reference::linear(x, weights, bias);
  EXPECT_TRUE(has_nan_where(read(linear.y), whole_row));
  EXPECT_TRUE(has_nan_where(read(linear.gelu), whole_row));
  EXPECT_TRUE(has_nan_where(read(gradient.dx), x));
  EXPECT_TRUE(has_nan_where(read(gradient.gelu_output), x));
  EXPECT_TRUE(has_nan_where(read(norm.y), whole_row));
}

// A maximum may ignore a NaN, but the softmax must not. It stays within its head and its view.
TEST_P(Operation, VitAttentionPassesNanOn) {
  const AttentionCase c{{kNanTokens.n, kNanTokens.h, 3, kNanTokens.c / 3}};
  const size_t count = c.rows().elements();
  const reference::Qkv qkv{random(count, type()), with_nan(random(count, type()), 11),
                           random(count, type())};
  const Values out_gradient = random(count, type());
  const reference::Attended want = reference::attention(c.shape, qkv);
  const Attention forward{c.shape, input(c.rows(3), type(), interleaved(c.shape.width(), qkv)),
                          output(c.rows(), type()), output<float>(want.log_sums.size())};
  const AttentionBackward backward{c.shape,
                                   forward.qkv,
                                   forward.out,
                                   forward.log_sums,
                                   input(c.rows(), type(), out_gradient),
                                   output(c.rows(3), type())};
  backend().prepare(forward);
  backend().prepare(backward);
  backend().run(forward);
  backend().run(backward);

  EXPECT_TRUE(has_nan_where(read(forward.out), want.out));
  EXPECT_TRUE(has_nan_where(read(forward.log_sums), want.log_sums));
  EXPECT_TRUE(has_nan_where(
      read(backward.qkv_gradient),
      interleaved(c.shape.width(), reference::attention_gradient(c.shape, qkv, out_gradient))));
}

}  // namespace
}  // namespace simclr::test
