#include "app/eval/design_matrix.h"

#include <algorithm>

namespace simclr {
namespace {

constexpr int kIdentitySide = 64;
constexpr int64_t kMostLogits = 1 << 25;

// Rounds to a multiple of 2^-24. Sums of such numbers are exact below 2^29, so their order, and
// with it the number of ranks, changes nothing.
double on_grid(double value) {
  constexpr double kShift = 0x1.8p28;
  return (value + kShift) - kShift;
}

// Collective. The mean of term(value, column) over the labelled rows, added in the blocks' order.
template <class Term>
std::vector<double> column_means(const EvalContext& context, const Features& features,
                                 const Term& term) {
  const int64_t width = features.width;
  std::vector<double> sums(features.blocks() * width);
  context.for_each(std::ssize(features.own), [&](int64_t number) {
    const FeatureBlock& block = features.own[number];
    double* sum = &sums[block.first / features.block_rows * width];
    for (int row = 0; row < block.rows(); ++row) {
      if (block.labels[row] == kNoLabel) continue;
      const float* values = &block.values[row * width];
#pragma omp simd
      for (int i = 0; i < width; ++i) sum[i] += term(values[i], i);
    }
  });
  int64_t rows = 0;
  for (const FeatureBlock& block : features.own)
    rows += block.rows() - std::ranges::count(block.labels, kNoLabel);
  context.world.all_reduce_sum(sums);
  const double count = std::max<int64_t>(context.world.all_reduce_sum(rows), 1);
  std::vector<double> means(width);
  for (size_t i = 0; i < sums.size(); ++i) means[i % width] += sums[i] / count;
  return means;
}

// Collective. A feature that varies by no more than its rounding is left out.
std::vector<double> inverse_deviations(const EvalContext& context, const Features& features,
                                       const std::vector<double>& mean) {
  std::vector<double> scale = column_means(context, features, [&](double value, int column) {
    return (value - mean[column]) * (value - mean[column]);
  });
  for (size_t i = 0; i < scale.size(); ++i) {
    const double stddev = std::sqrt(scale[i]);
    scale[i] = stddev > 1e-6 * std::abs(mean[i]) + 1e-20 ? 1 / stddev : 0;
  }
  return scale;
}

// An unreadable image's row is all zeros.
Features standardised(const EvalContext& context, Features features,
                      const std::vector<double>& mean, const std::vector<double>& scale) {
  const int64_t width = features.width;
  features.width += kRowPadding;
  context.for_each(std::ssize(features.own), [&](int64_t number) {
    FeatureBlock& block = features.own[number];
    std::vector<float> wider(int64_t{block.rows()} * features.width);
    for (int64_t row = 0; row < block.rows(); ++row) {
      if (block.labels[row] == kNoLabel) continue;
      const float* from = &block.values[row * width];
      float* to = &wider[row * features.width];
#pragma omp simd
      for (int i = 0; i < width; ++i) to[i] = static_cast<float>((from[i] - mean[i]) * scale[i]);
      to[width] = 1;
    }
    block.values = std::move(wider);
  });
  return features;
}

Matrix identity_on(Memory& memory) {
  std::vector<float> values(kIdentitySide * kIdentitySide);
  for (int i = 0; i < kIdentitySide; ++i) values[i * (kIdentitySide + 1)] = 1;
  return DeviceBuffer(memory, std::ssize(values)).upload(values, kIdentitySide);
}

}  // namespace

DesignMatrix::DesignMatrix(EvalContext& context, Features features, int most_outputs)
    : context_(context),
      mean_(column_means(context, features, [](double value, int) { return value; })),
      scale_(inverse_deviations(context, features, mean_)),
      rows_(standardised(context, std::move(features), mean_, scale_)),
      slice_rows_(static_cast<int>(std::min(rows_.block_rows, kMostLogits / most_outputs))),
      memory_(*context.device.backend),
      staging_(memory_, DeviceFeatures::staging_floats(context.device, rows_.block_rows, width())),
      weights_(memory_, int64_t{most_outputs} * width()),
      logits_(memory_, int64_t{slice_rows_} * padded_channels(most_outputs)),
      factors_(memory_, int64_t{slice_rows_} * padded_channels(most_outputs)),
      transposed_factors_(memory_, int64_t{most_outputs} * padded_channels(slice_rows_)),
      sums_(memory_, int64_t{most_outputs} * width()),
      identity_(identity_on(memory_)),
      host_sums_(memory_.pinned<float>(int64_t{most_outputs} * width())),
      totals_(memory_.array<double>(Use::kLoss, kLossTotals)),
      state_(memory_.array<UpdateState>(Use::kLoss, 1)),
      labels_(memory_.array<int32_t>(
          Use::kInput, std::max<int64_t>(std::ssize(rows_.own), 1) * rows_.block_rows)),
      blocks_(context.device, context.spare_bytes, rows_, staging_) {
  const UpdateState unscaled;
  memory_.backend().upload(std::as_writable_bytes(state_), std::as_bytes(std::span(&unscaled, 1)));
}

void DesignMatrix::select(const std::vector<bool>& used) {
  std::vector<int32_t> labels;
  for (const FeatureBlock& block : rows_.own) {
    for (int row = 0; row < block.rows(); ++row)
      labels.push_back(used[block.first + row] ? block.labels[row] : kNoLabel);
  }
  labels.resize(labels_.size(), kNoLabel);
  memory_.backend().upload(std::as_writable_bytes(labels_), std::as_bytes(std::span(labels)));
  selected_ =
      context_.world.all_reduce_sum(std::ssize(labels) - std::ranges::count(labels, kNoLabel));
}

// The product takes no transposed first operand. Products with an identity matrix transpose the
// factors exactly, for kIdentitySide / width() of the work that follows.
void DesignMatrix::add_weighted_rows(const Matrix& factors, const Matrix& rows,
                                     std::span<double> sums) const {
  Backend& backend = memory_.backend();
  const Matrix transposed = transposed_factors_.matrix(factors.columns, factors.rows);
  for (int first = 0; first < factors.columns; first += kIdentitySide) {
    const int count = std::min(kIdentitySide, factors.columns - first);
    multiply_transposed(backend, identity_.row_range(0, count).column_range(0, count),
                        factors.column_range(first, count), transposed.row_range(first, count));
  }
  multiply(backend, transposed, rows, sums_.matrix(factors.columns, width()));
  sums_.download(host_sums_.first(int64_t{factors.columns} * width()));
  context_.for_each(factors.columns, [&](int64_t output) {
    const float* terms = &host_sums_[output * width()];
    double* sum = &sums[output * width()];
    const int length = width();
#pragma omp simd
    for (int i = 0; i < length; ++i) sum[i] += on_grid(terms[i]);
  });
}

double DesignMatrix::cross_entropy(std::span<const float> weights,
                                   std::span<double> gradient) const {
  Backend& backend = memory_.backend();
  const Matrix head = weights_.upload(weights, width());
  std::ranges::fill(gradient, 0);
  double loss = 0;
  for (size_t number = 0; number < rows_.own.size(); ++number) {
    const Matrix block = blocks_.block(number);
    for (int first = 0; first < block.rows; first += slice_rows_) {
      const Matrix rows = block.row_range(first, std::min(slice_rows_, block.rows - first));
      const Matrix logits = logits_.matrix(rows.rows, head.rows);
      multiply_transposed(backend, rows, head, logits);
      const int64_t floats = logits.rows * logits.stride;
      const CrossEntropy op{.logits = logits_.first(floats),
                            .classes = head.rows,
                            .labels = labels_.subspan(number * rows_.block_rows + first, rows.rows),
                            .state = state_.data(),
                            .gradient = factors_.first(gradient.empty() ? 0 : floats),
                            .totals = totals_};
      backend.prepare(op);
      backend.run(op);
      if (!gradient.empty())
        add_weighted_rows(factors_.matrix(rows.rows, head.rows), rows, gradient);
      std::array<double, kLossTotals> totals{};
      backend.download(std::as_writable_bytes(std::span(totals)), std::as_bytes(totals_));
      loss += on_grid(totals[kLossSum]);
    }
  }
  context_.world.all_reduce_sum(gradient);
  context_.world.all_reduce_sum(std::span(&loss, 1));
  const double count = std::max<int64_t>(selected_, 1);
  for (double& sum : gradient) sum /= count;
  return loss / count;
}

std::vector<double> DesignMatrix::times_covariance(std::span<const float> vectors,
                                                   int64_t sample) const {
  const Matrix directions = weights_.upload(vectors, width());
  // From every block, since images are often sorted by class.
  const int64_t share = std::min<int64_t>(sample / rows_.blocks() + 1, slice_rows_);
  std::vector<double> sums(vectors.size());
  int64_t count = 0;
  for (size_t number = 0; number < rows_.own.size(); ++number) {
    const Matrix block = blocks_.block(number);
    const Matrix rows = block.row_range(0, static_cast<int>(std::min<int64_t>(share, block.rows)));
    const Matrix factors = factors_.matrix(rows.rows, directions.rows);
    multiply_transposed(memory_.backend(), rows, directions, factors);
    add_weighted_rows(factors, rows, sums);
    count += rows.rows;
  }
  context_.world.all_reduce_sum(sums);
  count = context_.world.all_reduce_sum(count);
  for (double& sum : sums) sum /= static_cast<double>(count);
  return sums;
}

LinearHead DesignMatrix::head(std::span<const float> weights) const {
  LinearHead head;
  for (; !weights.empty(); weights = weights.subspan(width())) {
    double bias = weights[features()];
    for (int i = 0; i < features(); ++i)
      bias -= head.weights.emplace_back(static_cast<float>(weights[i] * scale_[i])) * mean_[i];
    head.bias.push_back(static_cast<float>(bias));
  }
  return head;
}

}  // namespace simclr
