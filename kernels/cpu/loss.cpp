// NT-Xent in tiles. A task owns a block of rows and sweeps all columns, forward with an online
// log-sum-exp and backward with
//
//   dz_i = ( sum_{j != i} [exp(s_ij - lse_i) + exp(s_ij - lse_j)] z_j - 2 z_partner ) / (rows t)
//
// so the largest matrix in memory is z.
#include <array>
#include <cmath>
#include <utility>

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/workers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/loss.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

// Zero where the result would be lost in any sum, and could slow a product down as a denormal.
HWY_INLINE hn::Vec<Floats> flushed_exp(hn::Vec<Floats> x) {
  const Floats d;
  const auto floor = hn::Set(d, -60);
  return hn::IfThenZeroElse(hn::Lt(x, floor), hn::Exp(d, hn::Max(x, floor)));
}

// Folds cosines into `sum`, the sum of exp((cosine - largest) * scale).
void add_negatives(const float* cosines, int count, float scale, float& largest, double& sum) {
  const Floats d;
  auto top = hn::Set(d, largest);
  for (int j = 0; j < count; j += hn::Lanes(d)) top = hn::Max(top, hn::LoadU(d, cosines + j));
  top = hn::MaxOfLanes(d, top);
  auto total = hn::Zero(d);
  for (int j = 0; j < count; j += hn::Lanes(d)) {
    total = hn::Add(
        total, flushed_exp(hn::Mul(hn::Sub(hn::LoadU(d, cosines + j), top), hn::Set(d, scale))));
  }
  sum =
      sum * std::exp((largest - hn::GetLane(top)) * scale) + hn::GetLane(hn::SumOfLanes(d, total));
  largest = hn::GetLane(top);
}

void to_weights(float* cosines, int count, float scale, float own_lse, const float* logsumexp) {
  const Floats d;
  for (int j = 0; j < count; j += hn::Lanes(d)) {
    const auto cosine = hn::LoadU(d, cosines + j);
    const auto own = hn::MulSub(cosine, hn::Set(d, scale), hn::Set(d, own_lse));
    const auto other = hn::MulSub(cosine, hn::Set(d, scale), hn::LoadU(d, logsumexp + j));
    hn::StoreU(hn::Add(flushed_exp(own), flushed_exp(other)), d, cosines + j);
  }
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

namespace {

constexpr int kBlockRows = 16 * kTileRows;
constexpr int kBlockColumns = 256;
constexpr int64_t kStride = padded_stride(kBlockColumns);
// A cosine that weighs nothing. It is finite, so that differences of it are not NaN.
constexpr float kExcluded = -1e30F;

// The cosines of the owned rows with all rows, a tile at a time.
class Sweep {
 public:
  Sweep(const Workers& workers, const LossShape& shape, std::span<const float> z)
      : rows(shape.owned, kBlockRows, kTileRows),
        columns(shape.rows, kBlockColumns, kWidestPanel),
        shape_(shape),
        z_(z),
        transposed_{workers.shared(), shape.width} {
    pack(workers, {z.data(), shape.width, shape.rows, 1, shape.width}, transposed_);
  }

  int64_t first_row(int64_t block) const { return shape_.first_owned + rows.first(block); }

  // Each row is padded to a whole panel with kExcluded, which also replaces its cosine with itself.
  // Calls visit(row within the block, cosines, padded count, its partner's cosine or null).
  template <class Visit>
  void tile(int64_t row_block, int64_t column_block, float* cosines, const Visit& visit) const {
    const int count = columns.length(column_block);
    const int padded = round_up(count, transposed_.width);
    multiply({.rows = rows.length(row_block),
              .columns = count,
              .depth = shape_.width,
              .a = &z_[first_row(row_block) * shape_.width],
              .a_row = shape_.width,
              .b = transposed_.at(0, columns.first(column_block)),
              .b_depth = transposed_.width,
              .b_panel = transposed_.panel_stride(),
              .c = cosines,
              .c_row = kStride});
    for (int i = 0; i < rows.length(row_block); ++i, cosines += kStride) {
      std::fill(cosines + count, cosines + padded, kExcluded);
      const int64_t self = first_row(row_block) + i - columns.first(column_block);
      const bool here = self >= 0 && self < count;
      if (here) cosines[self] = kExcluded;
      visit(i, cosines, padded, here ? cosines + (self ^ 1) : nullptr);
    }
  }

  const Blocks rows;
  const Blocks columns;

 private:
  LossShape shape_;
  std::span<const float> z_;
  Panels transposed_;
};

int64_t gradient_stride(const LossShape& shape) {
  return padded_stride(round_up(shape.width, kWidestPanel));
}

}  // namespace

HWY_EXPORT(add_negatives);
HWY_EXPORT(to_weights);

void prepare(Workers& workers, const LossShape& shape) {
  workers.reserve(
      Panels::floats(shape.width + 1, shape.rows) + Panels::floats(shape.rows, shape.width),
      kBlockRows * (kStride + gradient_stride(shape)));
}

void run(Workers& workers, const ContrastiveForward& op) {
  const Sweep sweep(workers, op.shape, op.z);
  const float scale = 1 / op.temperature;
  const std::span<double> totals = workers.partial_sums(sweep.rows.count * kLossTotals);
  workers.for_each(sweep.rows.count, [&](int64_t block, float* scratch) {
    struct Row {
      float positive = 0;
      float largest = kExcluded;  // of the negatives
      double sum = 0;
    };
    std::array<Row, kBlockRows> rows;
    for (int64_t column = 0; column < sweep.columns.count; ++column) {
      sweep.tile(block, column, scratch, [&](int i, float* cosines, int count, float* partner) {
        if (partner != nullptr) rows[i].positive = std::exchange(*partner, kExcluded);
        HWY_DYNAMIC_DISPATCH(add_negatives)(cosines, count, scale, rows[i].largest, rows[i].sum);
      });
    }
    for (int i = 0; i < sweep.rows.length(block); ++i) {
      const double positive = double{rows[i].positive} * scale;
      const double negative = double{rows[i].largest} * scale;
      const double top = std::max(positive, negative);
      const double lse =
          top + std::log(std::exp(positive - top) + rows[i].sum * std::exp(negative - top));
      op.logsumexp[sweep.first_row(block) + i] = static_cast<float>(lse);
      totals[block * kLossTotals + kLossSum] += lse - positive;
      totals[block * kLossTotals + kCorrectCount] += positive > negative ? 1 : 0;
    }
  });
  std::fill(op.totals.begin(), op.totals.end(), 0);
  for (size_t i = 0; i < totals.size(); ++i) op.totals[i % kLossTotals] += totals[i];
}

void run(Workers& workers, const ContrastiveBackward& op) {
  const LossShape shape = op.shape;
  const Sweep sweep(workers, shape, op.z);
  float* logsumexp = workers.shared() + Panels::floats(shape.width, shape.rows);
  const Panels z{logsumexp + Panels::floats(1, shape.rows), shape.rows};
  std::fill(std::copy(op.logsumexp.begin(), op.logsumexp.end(), logsumexp), z.data, 0.0F);
  pack(workers, {op.z.data(), shape.rows, shape.width, shape.width, 1}, z);
  const float scale = 1 / op.temperature;
  const float factor = op.state->loss_scale * scale / shape.rows;

  workers.for_each(sweep.rows.count, [&](int64_t block, float* scratch) {
    float* sums = scratch + kBlockRows * kStride;
    for (int64_t column = 0; column < sweep.columns.count; ++column) {
      const int64_t first = sweep.columns.first(column);
      sweep.tile(block, column, scratch, [&](int i, float* cosines, int count, float* partner) {
        HWY_DYNAMIC_DISPATCH(to_weights)
        (cosines, count, scale, logsumexp[sweep.first_row(block) + i], logsumexp + first);
        if (partner != nullptr) *partner -= 2;
      });
      multiply({.rows = sweep.rows.length(block),
                .columns = shape.width,
                .depth = sweep.columns.length(column),
                .a = scratch,
                .a_row = kStride,
                .b = z.at(first, 0),
                .b_depth = z.width,
                .b_panel = z.panel_stride(),
                .c = sums,
                .c_row = gradient_stride(shape),
                .accumulate = column > 0});
    }
    for (int i = 0; i < sweep.rows.length(block); ++i, sums += gradient_stride(shape)) {
      float* dz = &op.dz[(sweep.rows.first(block) + i) * shape.width];
      for (int d = 0; d < shape.width; ++d) dz[d] = factor * sums[d];
    }
  });
}

}  // namespace simclr::cpu
#endif
