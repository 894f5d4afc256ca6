// The fused 1x1 convolution and batch norm. The passes over activations are ordinary convolutions,
// with operands that are made here in double precision.
#include <utility>

#include "kernels/cpu/conv.h"
#include "kernels/math/norm.h"

namespace simclr::cpu {
namespace {

constexpr int kMostParts = 16;

// Hands out consecutive pieces of the workers' memory for operands.
class Operands {
 public:
  explicit Operands(const Workers& workers) : next_(workers.operands.data()) {}

  std::span<float> take(size_t count) { return {std::exchange(next_, next_ + count), count}; }

 private:
  float* next_;
};

Tensor as_weights(std::span<float> values, const ConvShape& shape) {
  return {values.data(), DType::kF32, shape.weights()};
}

const float* read_pixel(const FusedBnInput& input, int64_t pixel) {
  const Shape in = input.shape.input;
  const Shape out = input.shape.output();
  const int64_t row = pixel / out.w / out.h * in.h + pixel / out.w % out.h * input.shape.stride;
  return input.x.as<float>() + (row * in.w + pixel % out.w * input.shape.stride) * in.c;
}

Blocks parts_of(const FusedBnInput& input) {
  const int64_t pixels = input.shape.output().pixels();
  return {pixels, std::max<int64_t>(divide_up(pixels, kMostParts), 256)};
}

// The sums of x x' as a square matrix, and then one more row with the sums of x.
size_t moment_count(size_t channels) { return (channels + 1) * channels; }

// Leaves out the products below the diagonal.
void add_moments(const FusedBnInput& input, int64_t first, int pixels, double* sums) {
  constexpr int kRows = 4;
  const int channels = input.shape.input.c;
  double x[kRows][kMostFusedChannels];
  for (int pixel = 0; pixel < pixels; pixel += kRows) {
    for (int row = 0; row < kRows; ++row) {
      std::fill_n(x[row], channels, 0);
      if (pixel + row < pixels)
        std::copy_n(read_pixel(input, first + pixel + row), channels, x[row]);
    }
    for (int i = 0; i < channels; ++i) {
      const double own[] = {x[0][i], x[1][i], x[2][i], x[3][i]};
      double* products = sums + i * channels;
#pragma omp simd
      for (int j = i; j < channels; ++j)
        products[j] += own[0] * x[0][j] + own[1] * x[1][j] + own[2] * x[2][j] + own[3] * x[3][j];
      sums[channels * channels + i] += own[0] + own[1] + own[2] + own[3];
    }
  }
}

// out = norm(y) + residual, with the norm's scale folded into the weights.
void normalise(Workers& workers, const FusedBnInput& input, const Tensor& residual,
               const Tensor& out) {
  const int channels = input.shape.input.c;
  const int filters = input.shape.filters;
  const std::span<float> folded = Operands(workers).take(filters * channels);
  for (size_t i = 0; i < folded.size(); ++i)
    folded[i] = input.weights.as<float>()[i] * input.statistics[kScale * filters + i / channels];
  run(workers,
      FoldedConv{input.shape, input.x, as_weights(folded, input.shape),
                 input.statistics.subspan(kShift * filters, filters), residual, false, out});
}

// The two products of dx.
ConvShape product_of_x(const FusedBnInput& input) {
  return {input.shape.input, input.shape.input.c, 1, input.shape.stride};
}
ConvShape product_of_gradient(const FusedBnInput& input) {
  return {input.read_pixels(), input.shape.filters};
}

}  // namespace

void prepare(Workers& workers, const FusedNormSums& op) {
  workers.partial_sums(parts_of(op.input).count * moment_count(op.input.shape.input.c));
}

void run(Workers& workers, const FusedNormSums& op) {
  const int channels = op.input.shape.input.c;
  const int filters = op.input.shape.filters;
  const Blocks parts = parts_of(op.input);
  const auto count = static_cast<double>(parts.total);
  const size_t size = moment_count(channels);
  double* const totals = workers.partial_sums(parts.count * size).data();
  workers.for_each(parts.count, [&](int64_t part, float*) {
    add_moments(op.input, parts.first(part), parts.length(part), totals + part * size);
  });
  for (int64_t part = 1; part < parts.count; ++part) {
    for (size_t i = 0; i < size; ++i) totals[i] += totals[part * size + i];
  }

  const std::span<double> means = op.moments.means;
  for (int i = 0; i < channels; ++i) means[i] = totals[channels * channels + i] / count;
  for (int i = 0; i < channels; ++i) {
    for (int j = i; j < channels; ++j)
      totals[j * channels + i] = totals[i * channels + j] -= count * means[i] * means[j];
  }
  workers.for_each(filters, [&](int64_t filter, float*) {
    const float* weights = op.input.weights.as<float>() + filter * channels;
    double mean = 0;
    double squares = 0;
    for (int i = 0; i < channels; ++i) {
      double comoment = 0;
#pragma omp simd reduction(+ : comoment)
      for (int j = 0; j < channels; ++j) comoment += totals[i * channels + j] * weights[j];
      op.moments.comoments[filter * channels + i] = static_cast<float>(comoment);
      mean += weights[i] * means[i];
      squares += weights[i] * comoment;
    }
    means[channels + filter] = mean;
    op.sums[filter] = count * mean;
    op.sums[filters + filter] = squares + count * mean * mean;
  });
}

void prepare(Workers& workers, const FusedNormRelu& op) {
  for (const FusedBnInput& input : {op.main, op.shortcut}) {
    if (input.shape.filters == 0) continue;
    prepare(workers, input.shape);
    workers.operands.reserve(input.shape.weights().elements());
  }
}

void run(Workers& workers, const FusedNormRelu& op) {
  normalise(workers, op.main, {}, op.out);
  if (op.shortcut.x) normalise(workers, op.shortcut, op.out, op.out);
  static_assert(kStatisticsRows <= kChannelMultiple, "the identity fits where the weights were");
  const int filters = op.out.shape.c;
  const std::span<float> identity = Operands(workers).take(kStatisticsRows * filters);
  std::ranges::fill(identity, 0.0F);
  std::fill_n(&identity[kScale * filters], filters, 1.0F);
  run(workers, NormRelu{{op.out, identity}, op.residual, op.out, op.mask});
}

void run(Workers& /*workers*/, const FusedGradientSums& op) {
  const int channels = op.input.shape.input.c;
  const int filters = op.input.shape.filters;
  for (int filter = 0; filter < filters; ++filter) {
    double sum = -op.sums[filter] * op.input.statistics[kMean * filters + filter];
    for (int i = filter * channels; i < (filter + 1) * channels; ++i)
      sum += double{op.products[i]} * op.input.weights.as<float>()[i];
    op.sums[filters + filter] = sum;
  }
}

void prepare(Workers& workers, const FusedNormBackward& op) {
  const size_t channels = op.input.shape.input.c;
  prepare(workers, product_of_x(op.input));
  prepare(workers, product_of_gradient(op.input));
  workers.operands.reserve((op.input.shape.filters + channels + 1) * channels);
}

void run(Workers& workers, const FusedNormBackward& op) {
  const int channels = op.input.shape.input.c;
  const int filters = op.input.shape.filters;
  const auto pixels = static_cast<double>(op.dx.shape.pixels());
  const float* const weights = op.input.weights.as<float>();
  const std::span<const float> statistics = op.input.statistics;
  const std::span<const double> means = op.moments.means;
  Operands operands(workers);
  const std::span<float> of_gradient = operands.take(filters * channels);
  const std::span<float> of_x = operands.take(channels * channels);
  const std::span<float> constants = operands.take(channels);

  FusedFilter coefficients[kMostFusedFilters];
  for (int filter = 0; filter < filters; ++filter) {
    const double sum_g = op.sums[filter];
    const double sum_gy = op.sums[filters + filter];
    const float invstd = statistics[kInvStd * filters + filter];
    const FusedFilter& own = coefficients[filter] = fused_filter(
        sum_g / op.count, sum_gy / op.count, means[channels + filter],
        statistics[kMean * filters + filter], invstd, statistics[kScale * filters + filter]);
    op.gamma_gradient[filter] = static_cast<float>(op.share * sum_gy * invstd);
    op.beta_gradient[filter] = static_cast<float>(op.share * sum_g);
    for (int channel = 0; channel < channels; ++channel) {
      const int i = filter * channels + channel;
      of_gradient[i] = own.scale * weights[i];
      op.weight_gradient[i] = own.weight_gradient(op.weight_gradient[i], op.moments.comoments[i],
                                                  static_cast<float>(pixels * means[channel]));
    }
  }
  // The constant comes from the rounded matrices, so that their errors meet only centred values.
  workers.for_each(channels, [&](int64_t column, float*) {
    double products[kMostFusedChannels] = {};
    double constant = 0;
    for (int filter = 0; filter < filters; ++filter) {
      const FusedFilter& own = coefficients[filter];
      const float* row = weights + filter * channels;
      const double weight = row[column];
      constant += own.drift * weight - double{own.mean_g} * of_gradient[filter * channels + column];
#pragma omp simd
      for (int i = 0; i < channels; ++i) products[i] += own.slope * weight * row[i];
    }
    for (int i = 0; i < channels; ++i) {
      of_x[column * channels + i] = static_cast<float>(products[i]);
      constant -= means[i] * of_x[column * channels + i];
    }
    constants[column] = static_cast<float>(constant);
  });

  const ConvShape first = product_of_x(op.input);
  const ConvShape second = product_of_gradient(op.input);
  run(workers, FoldedConv{first, op.input.x, as_weights(of_x, first), constants, {}, false, op.dx});
  run(workers, ConvInputGradient{second, op.gradient, as_weights(of_gradient, second), op.dx,
                                 op.relu_backward, op.dx});
}

}  // namespace simclr::cpu
