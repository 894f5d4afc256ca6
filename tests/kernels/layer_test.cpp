// Convolutions, norms and pools against the reference.
#include <cmath>

#include "tests/kernels/fused_norm_test.h"

namespace simclr::test {
namespace {

::testing::Message describe(const ConvShape& s) {
  return describe_shape(s.input) << " to " << s.filters << ", size " << s.size << ", stride "
                                 << s.stride;
}

bool reads_views(const ConvShape& shape) {
  return shape.input.c == kViewChannels || shape.size == 7;
}

TEST_P(Operation, ConvForward) {
  for (const ConvShape& shape : conv_cases()) {
    SCOPED_TRACE(describe(shape));
    const Values x = random(shape.input.elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    const Values y = reference::conv(shape, x, weights);
    ConvForward op{shape, input(shape.input, type(), x), input(shape.weights(), type(), weights),
                   output(shape.output(), type()), output<double>(2 * shape.filters)};
    backend().prepare(ConvForward{shape});
    backend().run(op);
    EXPECT_TRUE(close(read(op.y), y, type()));
    EXPECT_TRUE(close_sums(read(op.sums.first(shape.filters)), y, type()));
    // Squaring doubles a term's relative error.
    const Values squares = reference::channel_sums(times(y, y), shape.filters);
    EXPECT_TRUE(within(read(op.sums.last(shape.filters)), squares,
                       plus(scaled(squares, 2 * rounding_error(type()) + kArithmeticError),
                            Values(shape.filters, kArithmeticError))));

    if (shape.size != 1 || shape.input.h != 1) continue;
    op.y = output(shape.output(), DType::kF32);
    op.sums = {};
    backend().run(op);
    EXPECT_TRUE(close(read(op.y), y, DType::kF32));
  }
}

TEST_P(Operation, Gemm) {
  using enum GemmLayout;
  const auto matrix = [](int rows, int columns, bool transposed) {
    return transposed ? Shape{columns, 1, 1, rows} : Shape{rows, 1, 1, columns};
  };
  for (const auto& [m, n, k] : gemm_cases()) {
    for (const auto& [layout, stored] :
         {std::pair{kNT, type()}, {kNT, DType::kF32}, {kNN, type()}, {kTN, DType::kF32}}) {
      if ((layout == kTN ? m : k) % kChannelMultiple != 0) continue;
      SCOPED_TRACE(::testing::Message()
                   << m << "x" << n << "x" << k << ", layout " << static_cast<int>(layout));
      const Values a = random(m * k, type());
      const Values b = random(k * n, type());
      const Gemm op{layout, input(matrix(m, k, layout == kTN), type(), a),
                    input(matrix(k, n, layout == kNT), type(), b), output({m, 1, 1, n}, stored)};
      backend().prepare(op);
      backend().run(op);
      EXPECT_TRUE(close(read(op.c), reference::gemm(layout, m, n, k, a, b), stored));
    }
  }
}

TEST_P(Operation, FoldedConv) {
  int variant = 0;
  for (const ConvShape& shape : conv_cases()) {
    SCOPED_TRACE(describe(shape));
    const Values x = random(shape.input.elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    const Values bias = random(shape.filters, DType::kF32);
    FoldedConv op{.shape = shape,
                  .x = input(shape.input, type(), x),
                  .weights = input(shape.weights(), type(), weights),
                  .bias = input<float>(bias),
                  .relu = ++variant % 3 != 0,
                  .out = output(shape.output(), type())};
    Values want = reference::conv(shape, x, weights);
    for (size_t i = 0; i < want.size(); ++i) want[i] += bias[i % shape.filters];
    if (variant % 2 == 0 && !reads_views(shape)) {
      const Values residual = random(want.size(), type());
      op.residual = input(shape.output(), type(), residual);
      want = plus(want, residual);
    }
    backend().prepare(ConvForward{shape});
    backend().run(op);
    EXPECT_TRUE(close(read(op.out), op.relu ? reference::relu(want) : want, type()));
  }
}

TEST_P(Operation, ConvWeightGradient) {
  for (const ConvShape& shape : conv_cases()) {
    SCOPED_TRACE(describe(shape));
    const Values x = random(shape.input.elements(), type());
    const Values dy = random(shape.output().elements(), type());
    const ConvWeightGradient op{shape, input(shape.input, type(), x),
                                input(shape.output(), type(), dy),
                                output<float>(shape.weights().elements())};
    backend().prepare(ConvForward{shape});
    backend().run(op);
    const Values got = read(op.weight_gradient);
    EXPECT_TRUE(close(got, reference::conv_weight_gradient(shape, x, dy), DType::kF32));
    expect_slopes(got, DType::kF32, Values(got.size()), [&](const Values& weights) {
      return total(times(reference::conv(shape, x, weights), dy));
    });
  }
}

TEST_P(Operation, ConvInputGradient) {
  for (const ConvShape& shape : conv_cases()) {
    if (reads_views(shape)) continue;
    const Values dy = random(shape.output().elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    const Values dx = reference::conv_input_gradient(shape, dy, weights);
    ConvInputGradient op{shape, input(shape.output(), type(), dy),
                         input(shape.weights(), type(), weights)};
    backend().prepare(ConvForward{shape});
    // Plain; a whole skip and one norm; a halved skip and two norms.
    for (int norms = 0; norms <= 2; ++norms) {
      SCOPED_TRACE(describe(shape) << ", norms " << norms);
      const Shape skip_shape = norms == 2 ? halved(shape.input) : shape.input;
      Values skip = norms == 0 ? Values(dx.size()) : random(skip_shape.elements(), type());
      const TestReluBackward relu_backward = random_relu_backward(shape.input, norms);
      if (norms > 0) op.skip = input(skip_shape, type(), skip);
      if (norms == 2) skip = reference::on_even_pixels(shape.input, skip);
      op.dx = output(shape.input, type());
      op.relu_backward = relu_backward.relu_backward;
      backend().run(op);
      expect_masked(op.dx, plus(dx, skip), relu_backward);
      if (norms > 0) continue;
      expect_slopes(read(op.dx), type(), Values(dx.size()), [&](const Values& x) {
        return total(times(reference::conv(shape, x, weights), dy));
      });
    }
  }
}

TEST_P(Operation, NormFinalize) {
  for (const Shape shape : map_cases()) {
    SCOPED_TRACE(describe_shape(shape));
    // With so large a mean, a variance taken in fp32 would be noise.
    const Values y = random(shape.elements(), DType::kF32, 1000, 0.5);
    const Values gamma = random(shape.c, DType::kF32);
    const Values beta = random(shape.c, DType::kF32);
    Values mean = random(shape.c, DType::kF32);
    Values variance = random(shape.c, DType::kF32, 1, 0.1);
    const double count = shape.pixels();
    const NormFinalize op{input<double>(joined(reference::channel_sums(y, shape.c),
                                               reference::channel_sums(times(y, y), shape.c))),
                          count,
                          input<float>(gamma),
                          input<float>(beta),
                          input<float>(mean),
                          input<float>(variance),
                          output<float>(kStatisticsRows * shape.c)};
    backend().run(op);

    const Values want = reference::norm_statistics(y, gamma, beta);
    for (int row = 0; row < kStatisticsRows; ++row) {
      EXPECT_TRUE(close(read(op.statistics.subspan(row * shape.c, shape.c)),
                        part(want, row * shape.c, shape.c), DType::kF32));
    }
    const Values centred = reference::centred(y, want);
    const Values squares = reference::channel_sums(times(centred, centred), shape.c);
    mean = plus(scaled(mean, 0.9), scaled(part(want, 0, shape.c), 0.1));
    variance = plus(scaled(variance, 0.9), scaled(squares, 0.1 / (count - 1)));
    EXPECT_TRUE(close(read(op.running_mean), mean, DType::kF32));
    EXPECT_TRUE(close(read(op.running_variance), variance, DType::kF32));
  }
}

TEST_P(Operation, NormRelu) {
  for (const Shape shape : map_cases()) {
    for (const std::string residual : {"none", "plain", "normalised"}) {
      SCOPED_TRACE(describe_shape(shape) << ", residual " << residual);
      const TestNorm main = random_norm(shape);
      const TestNorm other = random_norm(shape);
      NormRelu op{main.bn_input, {}, output(shape, type()), output<uint8_t>(shape.elements() / 8)};
      Values sum = reference::norm(main.y, main.statistics);
      if (residual == "plain") {
        op.residual.y = other.bn_input.y;
        sum = plus(sum, other.y);
      } else if (residual == "normalised") {
        op.residual = other.bn_input;
        sum = plus(sum, reference::norm(other.y, other.statistics));
      }
      backend().run(op);
      EXPECT_TRUE(close(read(op.out), reference::relu(sum), type()));
      const std::vector<uint8_t> mask = fetch(op.mask);
      for (size_t i = 0; i < sum.size(); ++i) {
        if (std::abs(sum[i]) < kArithmeticError) continue;
        ASSERT_EQ((mask[i / 8] >> (i % 8) & 1) == 1, sum[i] > 0) << "mask of element " << i;
      }
    }
  }
}

TEST_P(Operation, NormReluFinalizesAsTheOperationOfItsOwnDoes) {
  for (const Shape shape : map_cases()) {
    SCOPED_TRACE(describe_shape(shape));
    const auto finalize = [&](const Values& y) {
      const Values start = part(times(y, y), 0, shape.c);
      return NormFinalize{input<double>(joined(reference::channel_sums(y, shape.c),
                                               reference::channel_sums(times(y, y), shape.c))),
                          static_cast<double>(shape.pixels()),
                          input<float>(part(y, 0, shape.c)),
                          input<float>(part(y, shape.c, shape.c)),
                          input<float>(start),
                          input<float>(start),
                          output<float>(kStatisticsRows * shape.c)};
    };
    const Values y = random(shape.elements(), type(), 0.5, 2);
    const Values other = random(shape.elements(), type());
    const auto results = [&](bool merged) {
      const NormFinalize norms[] = {finalize(y), finalize(other)};
      const NormRelu op{{input(shape, type(), y), norms[0].statistics},
                        {input(shape, type(), other), norms[1].statistics},
                        output(shape, type()),
                        output<uint8_t>(shape.elements() / 8),
                        merged ? norms[0] : NormFinalize{},
                        merged ? norms[1] : NormFinalize{}};
      for (const NormFinalize& norm : std::span(norms).first(merged ? 0 : 2)) backend().run(norm);
      backend().run(op);
      Values all = joined(read(op.out), read(op.mask));
      for (const NormFinalize& norm : norms) {
        for (const std::span<float> row :
             {norm.statistics, norm.running_mean, norm.running_variance})
          all = joined(all, read(row));
      }
      return all;
    };
    EXPECT_TRUE(results(true) == results(false));
    release_buffers();
  }
}

TEST_P(Operation, ReluPassesNaNOn) {
  const Shape shape{2, 4, 4, 8};
  TestNorm norm = random_norm(shape);
  norm.y[3] = NAN;
  norm.bn_input.y = input(shape, type(), norm.y);
  const NormRelu relu{norm.bn_input, {}, output(shape, type()), output<uint8_t>(shape.pixels())};
  const MaxPool pool{norm.bn_input, output(max_pooled(shape), type())};
  backend().run(relu);
  backend().run(pool);
  for (const Values& out : {read(relu.out), read(pool.out)}) {
    for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(std::isnan(out[i]), i == 3) << i;
  }
}

TEST_P(Operation, NormBackward) {
  size_t variant = 0;
  for (const Shape shape : map_cases()) {
    SCOPED_TRACE(describe_shape(shape));
    const Values y = random(shape.elements(), type(), 0.5, 2);
    const Values gamma = random(shape.c, DType::kF32);
    const Values beta = random(shape.c, DType::kF32);
    const Values statistics = reference::norm_statistics(y, gamma, beta);
    const Values g = random(shape.elements(), type(), 0.3, 1);
    const Values sum_g = reference::channel_sums(g, shape.c);
    const Values sum_gy =
        reference::channel_sums(times(g, reference::centred(y, statistics)), shape.c);
    const Tensor gradient = input(shape, type(), g);
    const Tensor raw = input(shape, type(), y);
    const Tensor places[] = {raw, gradient, output(shape, type())};
    const NormBackward op{.gradient = gradient,
                          .input = {raw, input<float>(statistics)},
                          .sums = input<double>(joined(sum_g, sum_gy)),
                          .count = static_cast<double>(shape.pixels()),
                          .share = 0.25,
                          .dy = places[variant++ % std::size(places)],
                          .gamma_gradient = output<float>(shape.c),
                          .beta_gradient = output<float>(shape.c)};
    backend().run(op);

    const Values dy = read(op.dy);
    const Values dgamma = scaled(read(op.gamma_gradient), 1 / op.share);
    const Values dbeta = scaled(read(op.beta_gradient), 1 / op.share);
    const Values invstd = part(statistics, kInvStd * shape.c, shape.c);
    EXPECT_TRUE(close(dy, reference::norm_input_gradient(y, statistics, g), type()));
    EXPECT_TRUE(close(dgamma, times(sum_gy, invstd), DType::kF32));
    EXPECT_TRUE(close(dbeta, sum_g, DType::kF32));
    const auto loss = [&](const Values& at, const Values& scale, const Values& shift) {
      return total(times(reference::norm(at, reference::norm_statistics(at, scale, shift)), g));
    };
    expect_slopes(dy, type(), y, [&](const Values& v) { return loss(v, gamma, beta); });
    expect_slopes(dgamma, DType::kF32, gamma, [&](const Values& v) { return loss(y, v, beta); });
    expect_slopes(dbeta, DType::kF32, beta, [&](const Values& v) { return loss(y, gamma, v); });
  }
}

TEST_P(Operation, MaxPool) {
  for (const Shape shape : map_cases()) {
    SCOPED_TRACE(describe_shape(shape));
    const Shape pooled = max_pooled(shape);
    const TestNorm norm = random_norm(shape);
    const reference::Pooled want =
        reference::max_pool_of_relu(shape, reference::norm(norm.y, norm.statistics));
    const MaxPool op{norm.bn_input, output(pooled, type()), output<uint8_t>(pooled.elements()),
                     output(pooled, type()), output<uint8_t>(pooled.elements() / 8)};
    backend().run(op);
    EXPECT_TRUE(close(read(op.out), want.out, type()));
    EXPECT_TRUE(read(op.taps) == want.taps);
    const std::vector<uint8_t> mask = fetch(op.mask);
    for (size_t i = 0; i < want.taps.size(); ++i)
      ASSERT_EQ((mask[i / 8] >> (i % 8) & 1) == 1, want.taps[i] != kNoTap) << "mask of " << i;
    // The sums over the winners are those over y, whatever the gradient.
    const Values g = random(pooled.elements(), type());
    const Values unpooled = reference::max_pool_gradient(shape, want.taps, g);
    EXPECT_TRUE(close(reference::channel_sums(times(g, read(op.winners)), shape.c),
                      reference::channel_sums(times(unpooled, norm.y), shape.c), DType::kF32));
  }
}

TEST_P(FusedNorm, InTheStemsBackwardPass) {
  for (const ConvShape& shape :
       {ConvShape{{2, 13, 11, kViewChannels}, 8, 7, 2},
        ConvShape{{3, 3, 2, kViewChannels}, 16, 7, 2},
        ConvShape{{1, 32, 64, kViewChannels}, 16, 7, 2},
        ConvShape{{3, 19, 37, kViewChannels}, 72, 7, 2}, ConvShape{{2, 13, 11, 16}, 8, 7, 2}}) {
    SCOPED_TRACE(describe(shape));
    const Shape out = shape.output();
    const Shape pooled = max_pooled(out);
    const Values x = random(shape.input.elements(), type());
    const Values y = random(out.elements(), type(), 0.5, 2);
    const Values gamma = random(out.c, DType::kF32);
    const Values beta = random(out.c, DType::kF32);
    const Values statistics = reference::norm_statistics(y, gamma, beta);
    const Values taps = reference::max_pool_of_relu(out, reference::norm(y, statistics)).taps;
    const Values pooled_g = random(pooled.elements(), type(), 0.3, 1);
    const Values g = reference::max_pool_gradient(out, taps, pooled_g);
    const Values sum_g = reference::channel_sums(g, out.c);
    const Values sum_gy =
        reference::channel_sums(times(g, reference::centred(y, statistics)), out.c);
    const Tensor raw = input(out, type(), y);
    const StemBackward op{shape,
                          input(shape.input, type(), x),
                          {.gradient = input(pooled, type(), pooled_g),
                           .input = {raw, input<float>(statistics)},
                           .sums = input<double>(joined(sum_g, sum_gy)),
                           .count = static_cast<double>(out.pixels()),
                           .dy = raw,
                           .gamma_gradient = output<float>(out.c),
                           .beta_gradient = output<float>(out.c)},
                          input<uint8_t>(taps),
                          output<float>(shape.weights().elements())};
    backend().prepare(op);
    backend().run(op);

    // Each dy is rounded to the type, and so many errors add up like a random walk.
    const Values dy = reference::norm_input_gradient(y, statistics, g);
    const Values want = reference::conv_weight_gradient(shape, x, dy);
    Values bounds = reference::conv_weight_gradient(shape, times(x, x), times(dy, dy));
    for (double& bound : bounds)
      bound = (3 * rounding_error(type()) + kArithmeticError) * std::sqrt(bound);
    EXPECT_TRUE(within(read(op.weight_gradient), want, bounds));
    const Values dgamma = read(op.norm.gamma_gradient);
    EXPECT_TRUE(
        close(dgamma, times(sum_gy, part(statistics, kInvStd * out.c, out.c)), DType::kF32));
    EXPECT_TRUE(close(read(op.norm.beta_gradient), sum_g, DType::kF32));
    // 16-bit inputs have ties, where a maximum has no derivative.
    if (type() != DType::kF32) continue;
    expect_slopes(read(op.weight_gradient), type(), Values(want.size()), [&](const Values& change) {
      const Values at = plus(y, reference::conv(shape, x, change));
      const Values normed = reference::norm(at, reference::norm_statistics(at, gamma, beta));
      return total(times(reference::max_pool_of_relu(out, normed).out, pooled_g));
    });
  }
}

TEST_P(Operation, AveragePoolBothWays) {
  for (const Shape shape : map_cases()) {
    SCOPED_TRACE(describe_shape(shape));
    const Shape pooled{shape.n, 1, 1, shape.c};
    const Values x = random(shape.elements(), type());
    const AveragePool forward{input(shape, type(), x), output(pooled, type())};
    backend().run(forward);
    EXPECT_TRUE(close(read(forward.out), reference::average_pool(shape, x), type()));

    const Values out_gradient = random(pooled.elements(), type());
    for (int norms = 1; norms <= 2; ++norms) {
      const TestReluBackward relu_backward = random_relu_backward(shape, norms);
      const AveragePoolBackward backward{input(pooled, type(), out_gradient),
                                         relu_backward.relu_backward, output(shape, type())};
      backend().run(backward);
      expect_masked(backward.dx, reference::average_pool_gradient(shape, out_gradient),
                    relu_backward);
      expect_slopes(read(backward.dx), type(), x, [&](const Values& at) {
        return total(times(reference::average_pool(shape, times(at, relu_backward.mask_values)),
                           out_gradient));
      });
    }
  }
}

}  // namespace
}  // namespace simclr::test
