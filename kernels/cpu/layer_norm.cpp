// Layer normalisation. A row is read from memory once, and stays in L1 for its further passes.
#include <cmath>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/row_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

struct RowMeans {
  float first = 0;
  float second = 0;
};

// Returns the means over a row of the two terms that add(tag, first, sum, other_sum) accumulates.
template <class Add>
HWY_INLINE RowMeans row_means(int width, const Add& add) {
  RowMeans totals;
  int c = 0;
  const auto add_vectors = [&](auto d) HWY_ATTR {
    auto sum = hn::Zero(d);
    auto other_sum = sum;
    for (const int lanes = hn::Lanes(d); c + lanes <= width; c += lanes) add(d, c, sum, other_sum);
    totals.first += hn::GetLane(hn::SumOfLanes(d, sum));
    totals.second += hn::GetLane(hn::SumOfLanes(d, other_sum));
  };
  add_vectors(Floats());
  if (kLanes > kChannelMultiple && c < width) add_vectors(Channels());
  return {totals.first / width, totals.second / width};
}

template <class D>
HWY_INLINE hn::Vec<D> standardized(D d, const float* x, RowStatistics statistics) {
  return hn::Mul(hn::Sub(load(d, x), hn::Set(d, statistics.mean)),
                 hn::Set(d, statistics.inverse_stddev));
}

// The corrected two-pass algorithm: the mean deviation is the first mean's rounding error.
HWY_INLINE RowStatistics statistics_of(const float* x, int width, float epsilon) {
  const float mean = row_means(width, [&](auto d, int c, auto& sum, auto& /*unused*/) HWY_ATTR {
                       sum = hn::Add(sum, load(d, x + c));
                     }).first;
  const auto [error, square] =
      row_means(width, [&](auto d, int c, auto& sum, auto& squares) HWY_ATTR {
        const auto deviation = hn::Sub(load(d, x + c), hn::Set(d, mean));
        sum = hn::Add(sum, deviation);
        squares = hn::MulAdd(deviation, deviation, squares);
      });
  return {mean + error, 1 / std::sqrt(std::max(square - error * error, 0.0F) + epsilon)};
}

template <class T>
HWY_INLINE void normalize_of(const LayerNorm& op, int64_t first_row, int rows) {
  const int width = op.x.shape.c;
  const float* const weight = op.weight.data();
  const float* const bias = op.bias.data();
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    const float* const x = op.x.as<float>() + row * width;
    T* const y = op.y.as<T>() + row * width;
    const RowStatistics statistics = op.statistics[row] = statistics_of(x, width, op.epsilon);
    for_each_vector(width, [&](auto d, int64_t c) HWY_ATTR {
      const auto z = standardized(d, x + c, statistics);
      store(hn::MulAdd(z, load(d, weight + c), load(d, bias + c)), d, y + c);
    });
  }
}

// With z the standardised row and g = dy * weight, dx = (g - mean(g) - z mean(g z)) / stddev.
template <class T>
HWY_INLINE void backpropagate_of(const LayerNormBackward& op, int64_t first_row, int rows,
                                 float* weight_sums, float* bias_sums) {
  const int width = op.x.shape.c;
  const float* const weight = op.weight.data();
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    const float* const x = op.x.as<float>() + row * width;
    const T* const dy = op.dy.as<T>() + row * width;
    const float* const skip = op.skip ? op.skip.as<float>() + row * width : nullptr;
    float* const dx = op.dx.as<float>() + row * width;
    const RowStatistics statistics = op.statistics[row];
    const auto means = row_means(width, [&](auto d, int c, auto& sum, auto& products) HWY_ATTR {
      const auto z = standardized(d, x + c, statistics);
      const auto gradient = load(d, dy + c);
      store(hn::MulAdd(gradient, z, load(d, weight_sums + c)), d, weight_sums + c);
      store(hn::Add(gradient, load(d, bias_sums + c)), d, bias_sums + c);
      const auto g = hn::Mul(gradient, load(d, weight + c));
      sum = hn::Add(sum, g);
      products = hn::MulAdd(g, z, products);
    });
    for_each_vector(width, [&](auto d, int64_t c) HWY_ATTR {
      auto g = hn::MulSub(load(d, dy + c), load(d, weight + c), hn::Set(d, means.first));
      g = hn::NegMulAdd(standardized(d, x + c, statistics), hn::Set(d, means.second), g);
      const auto base = skip != nullptr ? load(d, skip + c) : hn::Zero(d);
      store(hn::MulAdd(g, hn::Set(d, statistics.inverse_stddev), base), d, dx + c);
    });
  }
}

HWY_FLATTEN void normalize(const LayerNorm& op, int64_t first_row, int rows) {
  if (op.y.type == DType::kBF16) return normalize_of<Bf16>(op, first_row, rows);
  normalize_of<float>(op, first_row, rows);
}

HWY_FLATTEN void backpropagate(const LayerNormBackward& op, int64_t first_row, int rows,
                               float* weight_sums, float* bias_sums) {
  if (op.dy.type == DType::kBF16)
    return backpropagate_of<Bf16>(op, first_row, rows, weight_sums, bias_sums);
  backpropagate_of<float>(op, first_row, rows, weight_sums, bias_sums);
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(normalize);
HWY_EXPORT(backpropagate);

void run(Workers& workers, const LayerNorm& op) {
  const Blocks parts = row_parts(op.x.shape.pixels());
  workers.for_each(parts.count, [&](int64_t part, float*) {
    HWY_DYNAMIC_DISPATCH(normalize)(op, parts.first(part), parts.length(part));
  });
}

void prepare(Workers& workers, const LayerNormBackward& op) {
  workers.reserve(2 * kMostRowParts * op.x.shape.c, 0);
}

void run(Workers& workers, const LayerNormBackward& op) {
  const Blocks parts = row_parts(op.x.shape.pixels());
  const int width = op.x.shape.c;
  float* const weight_parts = workers.shared();
  float* const bias_parts = weight_parts + parts.count * width;
  workers.for_each(parts.count, [&](int64_t part, float*) {
    float* const weight_sums = weight_parts + part * width;
    float* const bias_sums = bias_parts + part * width;
    std::fill_n(weight_sums, width, 0.0F);
    std::fill_n(bias_sums, width, 0.0F);
    const auto kernel = HWY_DYNAMIC_DISPATCH(backpropagate);
    kernel(op, parts.first(part), parts.length(part), weight_sums, bias_sums);
  });
  add_parts(workers, weight_parts, parts.count, op.weight_gradient);
  add_parts(workers, bias_parts, parts.count, op.bias_gradient);
}

}  // namespace simclr::cpu
#endif
