// The fused 1x1 convolution and batch norm against the reference, which stores y, and against the
// plain operations.
#include "tests/kernels/fused_norm_test.h"

#include <cmath>

namespace simclr::test {
namespace {

::testing::Message describe_pixels(const ConvShape& s) {
  return ::testing::Message() << s.input.pixels() << " pixels of " << s.input.c << " to "
                              << s.filters << ", stride " << s.stride;
}

// The same products, on only the pixels that the filter reads.
ConvShape compact(const ConvShape& shape) {
  return {FusedBnInput{shape}.read_pixels(), shape.filters};
}

double relative_error(const Values& got, const Values& want) {
  const Values error = plus(got, scaled(want, -1));
  return std::sqrt(total(times(error, error)) / total(times(want, want)));
}

}  // namespace

FusedNorm::Layer FusedNorm::random_layer(const ConvShape& shape, Sizes sizes) {
  Layer layer{shape, random(shape.input.elements(), type(), sizes.mean_of_x, 1),
              random(shape.weights().elements(), type(), 0, 0.25),
              random(shape.filters, DType::kF32, sizes.gamma, sizes.gamma / 2),
              random(shape.filters, DType::kF32, 0, sizes.gamma)};
  // A part that follows y makes the slopes matter.
  const Values y = reference::conv(shape, layer.x, layer.weights);
  const Values normalised = reference::norm(
      y, reference::norm_statistics(y, Values(shape.filters, 0.5), Values(shape.filters, 0.1)));
  const Values gradient = scaled(plus(random(y.size(), type()), normalised), sizes.gradient);
  layer.gradient = read(input(shape.output(), type(), gradient));
  return layer;
}

FusedNorm::Results FusedNorm::run_layer(const Layer& layer, int ranks, bool fused) {
  struct Rank {
    FusedBnInput in;
    Tensor y;
    Tensor gradient;
    FusedMoments moments;
    std::span<double> sums;
    std::span<float> weight_gradient;
  };
  const int filters = layer.shape.filters;
  const int images = layer.shape.input.n;
  const auto count = static_cast<double>(layer.shape.output().pixels());
  const size_t weight_count = layer.weights.size();
  const Tensor weights = input(layer.shape.weights(), type(), layer.weights);
  const std::span<float> statistics = output<float>(kStatisticsRows * filters);
  std::vector<Rank> all;
  const auto all_reduce = [&] {
    Values sums(2 * filters);
    for (const Rank& rank : all) sums = plus(sums, read(rank.sums));
    return input<double>(sums);
  };

  for (int index = 0; index < ranks; ++index) {
    const int first = images * index / ranks;
    ConvShape shape = layer.shape;
    shape.input.n = images * (index + 1) / ranks - first;
    const auto slice = [&](Shape own, const Values& values) {
      return input(own, type(), part(values, values.size() / images * first, own.elements()));
    };
    const Rank& rank = all.emplace_back(
        Rank{{shape, slice(shape.input, layer.x), weights, statistics},
             fused ? Tensor{} : output(shape.output(), type()),
             slice(shape.output(), layer.gradient),
             {output<double>(shape.input.c + filters), output<float>(weight_count)},
             output<double>(2 * filters),
             output<float>(weight_count)});
    run(fused ? Op{FusedNormSums{rank.in, rank.moments, rank.sums}}
              : Op{ConvForward{shape, rank.in.x, weights, rank.y, rank.sums}});
  }
  run(NormFinalize{all_reduce(), count, input<float>(layer.gamma), input<float>(layer.beta),
                   input<float>(layer.beta), input<float>(layer.gamma), statistics});

  Results results{
      {"dW", Values(weight_count)}, {"dgamma", Values(filters)}, {"dbeta", Values(filters)}};
  for (const Rank& rank : all) {
    const Shape shape = rank.gradient.shape;
    const Tensor out = output(shape, type());
    const std::span<uint8_t> mask = output<uint8_t>(shape.elements() / 8);
    run(fused ? Op{FusedNormRelu{.main = rank.in, .out = out, .mask = mask}}
              : Op{NormRelu{{rank.y, statistics}, {}, out, mask}});
    results["out"] = joined(results["out"], read(out));

    // An average over one pixel, through a mask of ones, only takes the gradient's sums.
    const Shape rows{static_cast<int>(shape.pixels()), 1, 1, filters};
    run(AveragePoolBackward{rank.gradient.reshaped(rows),
                            {input<uint8_t>(std::vector(mask.size(), 0xFF)),
                             {{rank.y.reshaped(rows), statistics}, rank.sums}},
                            output(rows, type())});
    if (!fused) continue;
    run(ConvWeightGradient{rank.in.shape, rank.in.x, rank.gradient, rank.weight_gradient});
    run(FusedGradientSums{rank.in, rank.weight_gradient, rank.sums});
  }

  const std::span<double> sums = all_reduce();
  for (const Rank& rank : all) {
    const Tensor dx = output(rank.in.read_pixels(), type());
    const std::span<float> dgamma = output<float>(filters);
    const std::span<float> dbeta = output<float>(filters);
    if (fused) {
      run(FusedNormBackward{rank.gradient,
                            rank.in,
                            rank.moments,
                            sums,
                            count,
                            1.0 / ranks,
                            rank.weight_gradient,
                            dgamma,
                            dbeta,
                            {},
                            dx});
    } else {
      run(NormBackward{
          rank.gradient, {rank.y, statistics}, sums, count, 1.0 / ranks, rank.y, dgamma, dbeta});
      run(ConvWeightGradient{rank.in.shape, rank.in.x, rank.y, rank.weight_gradient});
      run(ConvInputGradient{
          .shape = compact(rank.in.shape), .dy = rank.y, .weights = weights, .dx = dx});
    }
    results["dx"] = joined(results["dx"], read(dx));
    results["dW"] = plus(results["dW"], read(rank.weight_gradient));
    results["dgamma"] = plus(results["dgamma"], read(dgamma));
    results["dbeta"] = plus(results["dbeta"], read(dbeta));
  }
  return results;
}

FusedNorm::Results FusedNorm::reference_results(const Layer& layer) {
  const int filters = layer.shape.filters;
  const Values y = reference::conv(layer.shape, layer.x, layer.weights);
  const Values statistics = reference::norm_statistics(y, layer.gamma, layer.beta);
  const Values dy = reference::norm_input_gradient(y, statistics, layer.gradient);
  const Values sum_gy =
      reference::channel_sums(times(layer.gradient, reference::centred(y, statistics)), filters);
  return {{"out", reference::relu(reference::norm(y, statistics))},
          {"dx", reference::conv_input_gradient(compact(layer.shape), dy, layer.weights)},
          {"dW", reference::conv_weight_gradient(layer.shape, layer.x, dy)},
          {"dgamma", times(sum_gy, part(statistics, kInvStd * filters, filters))},
          {"dbeta", reference::channel_sums(layer.gradient, filters)}};
}

void FusedNorm::expect_as_close_as_plain(const Layer& layer, int ranks) {
  SCOPED_TRACE(describe_pixels(layer.shape) << ", on " << ranks << " ranks");
  const Results want = reference_results(layer);
  const Results plain = run_layer(layer, ranks, false);
  const Results fused = run_layer(layer, ranks, true);
  for (const auto& [name, values] : want) {
    // A large mean cancels out of g' x, which is in fp32, where the plain sums are centred.
    const double floor = name == "dgamma" ? 1e-6 : 2.4e-7;
    EXPECT_LE(relative_error(fused.at(name), values),
              2 * relative_error(plain.at(name), values) + floor)
        << name;
  }
}

namespace {

TEST_P(FusedNorm, Sums) {
  for (const ConvShape& shape : fused_cases()) {
    SCOPED_TRACE(describe_pixels(shape));
    const int filters = shape.filters;
    const auto count = static_cast<double>(shape.output().pixels());
    const Layer layer = random_layer(shape, {});
    const FusedNormSums op{
        {shape, input(shape.input, type(), layer.x), input(shape.weights(), type(), layer.weights)},
        {output<double>(shape.input.c + filters), output<float>(layer.weights.size())},
        output<double>(2 * filters)};
    run(op);

    const Values y = reference::conv(shape, layer.x, layer.weights);
    const Values sums = reference::channel_sums(y, filters);
    const Values sums_of_x = reference::conv_weight_gradient(
        {shape.input, 1, 1, shape.stride}, layer.x, Values(y.size() / filters, 1));
    const Values centred =
        reference::centred(y, reference::norm_statistics(y, layer.gamma, layer.beta));
    EXPECT_TRUE(close(read(op.sums.first(filters)), sums, DType::kF32));
    EXPECT_TRUE(close(read(op.sums.last(filters)), reference::channel_sums(times(y, y), filters),
                      DType::kF32));
    EXPECT_TRUE(
        close(read(op.moments.means), scaled(joined(sums_of_x, sums), 1 / count), DType::kF32));
    EXPECT_TRUE(close(read(op.moments.comoments),
                      reference::conv_weight_gradient(shape, layer.x, centred), DType::kF32));
  }
}

TEST_P(FusedNorm, Output) {
  for (const ConvShape& shape : fused_cases()) {
    const Shape out = shape.output();
    // One filter's gamma is zero.
    const auto normalise = [&](const ConvShape& own, int zero_filter, Values& sum) {
      Layer layer = random_layer(own, {});
      layer.gamma[zero_filter] = 0;
      const Values y = reference::conv(own, layer.x, layer.weights);
      const std::span<float> statistics =
          input<float>(reference::norm_statistics(y, layer.gamma, layer.beta));
      sum = plus(sum, reference::norm(y, read(statistics)));
      return FusedBnInput{own, input(own.input, type(), layer.x),
                          input(own.weights(), type(), layer.weights), statistics};
    };
    Values normalised(out.elements());
    const FusedBnInput main = normalise(shape, 1, normalised);
    for (const std::string residual : {"none", "plain", "normalised", "fused"}) {
      SCOPED_TRACE(describe_pixels(shape) << ", residual " << residual);
      FusedNormRelu op{
          .main = main, .out = output(out, type()), .mask = output<uint8_t>(out.elements() / 8)};
      Values sum = normalised;
      if (residual == "fused") {
        op.shortcut = normalise({{out.n, 2 * out.h - 1, 2 * out.w, 40}, out.c, 1, 2}, 2, sum);
      } else if (residual != "none") {
        const TestNorm other = random_norm(out);
        op.residual = residual == "plain" ? BnInput{other.bn_input.y} : other.bn_input;
        sum = plus(sum, residual == "plain" ? other.y : reference::norm(other.y, other.statistics));
      }
      run(op);
      EXPECT_TRUE(close(read(op.out), reference::relu(sum), type()));
      const std::vector<uint8_t> mask = fetch(op.mask);
      for (size_t i = 0; i < sum.size(); ++i) {
        if (std::abs(sum[i]) < kArithmeticError) continue;
        ASSERT_EQ((mask[i / 8] >> (i % 8) & 1) == 1, sum[i] > 0) << "mask of element " << i;
      }
    }
  }
}

// The gradient is exact here, so that the epilogue can be checked value by value.
TEST_P(FusedNorm, InputGradientGoesThroughTheReluBackward) {
  for (const ConvShape& shape : {ConvShape{{3, 7, 7, 24}, 40}, ConvShape{{3, 7, 7, 72}, 80}}) {
    SCOPED_TRACE(describe_pixels(shape));
    const Layer layer = random_layer(shape, {});
    const int filters = shape.filters;
    const TestReluBackward relu_backward = random_relu_backward(shape.input, 1);
    const FusedNormBackward op{
        input(shape.output(), type(), layer.gradient),
        {shape, input(shape.input, type(), layer.x), input(shape.weights(), type(), layer.weights),
         input<float>(Values(kStatisticsRows * filters, 1))},
        {input<double>(Values(shape.input.c + filters, 1)), input<float>(layer.weights)},
        input<double>(Values(2 * filters)),
        2,
        1,
        input<float>(layer.weights),
        output<float>(filters),
        output<float>(filters),
        relu_backward.relu_backward,
        output(shape.input, type())};
    run(op);
    expect_masked(op.dx, reference::conv_input_gradient(shape, layer.gradient, layer.weights),
                  relu_backward);
  }
}

TEST_P(FusedNorm, GradientSumsNeedNoOutput) {
  const ConvShape shape{{3, 7, 7, 24}, 8};
  const Layer layer = random_layer(shape, {});
  for (const bool residual_has_y : {false, true}) {
    TestReluBackward test = random_relu_backward(shape.input, 2);
    test.relu_backward.main.input.y = {};
    std::ranges::fill(test.centred[0], 0);
    if (!residual_has_y) {
      test.relu_backward.residual.input.y = {};
      std::ranges::fill(test.centred[1], 0);
    }
    const Tensor dx = output(shape.input, type());
    run(ConvInputGradient{shape,
                          input(shape.output(), type(), layer.gradient),
                          input(shape.weights(), type(), layer.weights),
                          {},
                          test.relu_backward,
                          dx});
    expect_masked(dx, reference::conv_input_gradient(shape, layer.gradient, layer.weights), test);
    // Of the rounded gradient, or a large mean would not cancel out of g' x.
    EXPECT_TRUE(close(read(test.relu_backward.main.sums.first(shape.input.c)),
                      reference::channel_sums(read(dx), shape.input.c), DType::kF32));
  }
}

TEST_P(FusedNorm, IsAsCloseAsThePlainOperations) {
  for (const ConvShape& shape : fused_cases())
    expect_as_close_as_plain(random_layer(shape, {}), shape.input.c < 64 ? 3 : 1);
}

TEST_P(FusedNorm, TakesItsLargestShape) {
  const Layer layer = random_layer({{1, 3, 3, kMostFusedChannels}, kMostFusedFilters}, {});
  const Results got = run_layer(layer, 1, true);
  for (const auto& [name, want] : reference_results(layer))
    EXPECT_LE(relative_error(got.at(name), want), 2 * rounding_error(type()) + kArithmeticError)
        << name;
}

// The means of y's channels are then up to 90 times their standard deviations.
TEST_P(FusedNorm, IsAsCloseWhenMeansAreThirtyDeviations) {
  const Layer layer = random_layer({{7, 13, 10, 16}, 64}, {.mean_of_x = 30});
  for (const int ranks : {1, 3}) expect_as_close_as_plain(layer, ranks);
}

// Unscaled, the matrices of dx would be subnormal in fp16.
TEST_P(FusedNorm, IsAsCloseWhenGradientsOrGammasAreTiny) {
  const ConvShape shape{{3, 7, 7, 64}, 128};
  expect_as_close_as_plain(random_layer(shape, {.mean_of_x = 4, .gradient = 0x1p-14}), 1);
  expect_as_close_as_plain(random_layer(shape, {.gamma = 0x1p-14, .gradient = 0x1p12}), 1);
}

// The loss scale depends on this.
TEST_P(FusedNorm, PassesNaNOn) {
  Layer layer = random_layer({{3, 4, 4, 8}, 16}, {});
  layer.gradient[21] = NAN;
  Results results = run_layer(layer, 1, true);
  EXPECT_TRUE(std::isnan(total(results["dW"])) && std::isnan(total(results["dx"])));
  layer.x[5] = NAN;
  results = run_layer(layer, 1, true);
  EXPECT_TRUE(std::isnan(results["out"].back()));
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(On, FusedNorm, ::testing::ValuesIn(backends_under_test()),
                         [](const auto& info) { return info.param.name; });

}  // namespace simclr::test
