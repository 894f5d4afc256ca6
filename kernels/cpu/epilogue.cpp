#include "kernels/cpu/epilogue.h"

#include "kernels/cpu/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

// Rows are often far apart, where the hardware's prefetcher does not follow.
constexpr size_t kRowsAhead = 4;

HWY_INLINE int64_t row_offset(const RowWriter& writer, std::span<const int64_t> pixels,
                              size_t row) {
  return pixels[std::min(row, pixels.size() - 1)] * writer.epilogue.out.shape.c +
         writer.first_channel;
}

using Doubles = hn::CappedTag<double, 4>;

HWY_INLINE hn::Vec<Doubles> widened(const float* values) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), values));
}

// Adds the channel sums of g and of g * y, for up to kRowsASum rows. Taking several rows at once
// keeps the sums in registers.
constexpr size_t kRowsASum = 4;
HWY_INLINE void add_sums(const float* const* g, const float* const* y, size_t rows, int channels,
                         double* sum_g, double* sum_gy) {
  const Doubles d;
  for (int c = 0; c < channels; c += hn::Lanes(d)) {
    auto plain = hn::Zero(d);
    auto product = hn::LoadU(d, sum_gy + c);
#pragma GCC unroll 4
    for (size_t row = 0; row < rows; ++row) {
      const auto value = widened(g[row] + c);
      plain = hn::Add(plain, value);
      product = hn::MulAdd(value, y == g ? value : widened(y[row] + c), product);
    }
    if (sum_g != nullptr) hn::StoreU(hn::Add(plain, hn::LoadU(d, sum_g + c)), d, sum_g + c);
    hn::StoreU(product, d, sum_gy + c);
  }
}

// For stored rows from `first` on: sums of them and of their products with `y`, or with themselves.
HWY_INLINE void sum_rows(const RowWriter& writer, std::span<const int64_t> pixels, size_t first,
                         const float* y, int total) {
  const float* stored_rows[kRowsASum];
  const float* y_rows[kRowsASum];
  for (size_t row = 0; row < kRowsASum; ++row) {
    stored_rows[row] = writer.epilogue.out.as<float>() + row_offset(writer, pixels, first + row);
    y_rows[row] = y == nullptr ? nullptr : y + row_offset(writer, pixels, first + row);
  }
  double* sum_g = total == 1 ? writer.totals + writer.first_channel : nullptr;
  double* sum_gy = writer.totals + total * writer.epilogue.out.shape.c + writer.first_channel;
  const size_t rows = std::min(kRowsASum, pixels.size() - first);
  if (rows < kRowsASum)
    return add_sums(stored_rows, y == nullptr ? stored_rows : y_rows, rows, writer.channels, sum_g,
                    sum_gy);
  if (y == nullptr)
    return add_sums(stored_rows, stored_rows, kRowsASum, writer.channels, sum_g, sum_gy);
  add_sums(stored_rows, y_rows, kRowsASum, writer.channels, sum_g, sum_gy);
}

HWY_INLINE bool ends_a_sum(std::span<const int64_t> pixels, size_t row) {
  return (row + 1) % kRowsASum == 0 || row + 1 == pixels.size();
}

void write_activations(const RowWriter& writer, const float* values, int64_t stride,
                       std::span<const int64_t> pixels) {
  const Channels d;
  const int channels = writer.channels;
  float* const out = writer.epilogue.out.as<float>();
  for (size_t row = 0; row < pixels.size(); ++row, values += stride) {
    const int64_t offset = row_offset(writer, pixels, row);
    const int64_t ahead = row_offset(writer, pixels, row + kRowsAhead);
    for (int c = 0; c < channels; c += hn::Lanes(d)) {
      __builtin_prefetch(out + ahead + c, 1);
      hn::StoreU(hn::LoadU(d, values + c), d, out + offset + c);
    }
    if (ends_a_sum(pixels, row)) sum_rows(writer, pixels, row - row % kRowsASum, nullptr, 1);
  }
}

void write_folded(const RowWriter& writer, const float* values, int64_t stride,
                  std::span<const int64_t> pixels) {
  const Channels d;
  const int channels = writer.channels;
  float* const out = writer.epilogue.out.as<float>();
  const float* const skip = writer.epilogue.skip.as<float>();
  const float* const bias = &writer.epilogue.bias[writer.first_channel];
  const auto floor = hn::Set(d, writer.epilogue.relu ? 0 : hwy::LowestValue<float>());
  for (size_t row = 0; row < pixels.size(); ++row, values += stride) {
    const int64_t offset = row_offset(writer, pixels, row);
    for (int c = 0; c < channels; c += hn::Lanes(d)) {
      auto value = hn::Add(hn::LoadU(d, values + c), hn::LoadU(d, bias + c));
      if (skip != nullptr) value = hn::Add(value, hn::LoadU(d, skip + offset + c));
      hn::StoreU(hn::IfThenElse(hn::Lt(value, floor), floor, value), d, out + offset + c);
    }
  }
}

// The skip gradient's row for a pixel, or null where it has none.
HWY_INLINE const float* skip_row(const RowWriter& writer, std::span<const int64_t> pixels,
                                 size_t row) {
  const Tensor& skip = writer.epilogue.skip;
  const Shape out = writer.epilogue.out.shape;
  if (!skip) return nullptr;
  int64_t pixel = pixels[std::min(row, pixels.size() - 1)];
  if (skip.shape != out) {
    const int64_t x = pixel % out.w;
    const int64_t y = pixel / out.w % out.h;
    if (x % 2 != 0 || y % 2 != 0) return nullptr;
    pixel = (pixel / out.w / out.h * skip.shape.h + y / 2) * skip.shape.w + x / 2;
  }
  return skip.as<float>() + pixel * out.c + writer.first_channel;
}

void write_gradients(const RowWriter& writer, const float* values, int64_t stride,
                     std::span<const int64_t> pixels) {
  const Channels d;
  const hn::RebindToSigned<Channels> integers;
  const auto lane_bits = hn::Shl(hn::Set(integers, 1), hn::Iota(integers, 0));
  const int channels = writer.channels;
  const ReluBackward& relu_backward = writer.epilogue.relu_backward;
  float* const out = writer.epilogue.out.as<float>();
  const uint8_t* const mask = relu_backward.mask.data();
  const float* const y[] = {relu_backward.main.input.y.as<float>(),
                            relu_backward.residual.input.y.as<float>()};
  for (size_t row = 0; row < pixels.size(); ++row, values += stride) {
    const int64_t offset = row_offset(writer, pixels, row);
    const int64_t ahead = row_offset(writer, pixels, row + kRowsAhead);
    const float* const skip = skip_row(writer, pixels, row);
    const float* const skip_ahead = skip_row(writer, pixels, row + kRowsAhead);
    for (int c = 0; c < channels; c += hn::Lanes(d)) {
      const uint64_t i = offset + c;
      __builtin_prefetch(out + ahead + c, 1);
      auto value = hn::LoadU(d, values + c);
      if (skip_ahead != nullptr) __builtin_prefetch(skip_ahead + c);
      if (skip != nullptr) value = hn::Add(value, hn::LoadU(d, skip + c));
      if (mask != nullptr) {
        const auto passes = hn::TestBit(hn::Set(integers, mask[i / 8] >> (i % 8)), lane_bits);
        value = hn::IfThenElseZero(hn::RebindMask(d, passes), value);
      }
      hn::StoreU(value, d, out + i);
      if (y[0] != nullptr) __builtin_prefetch(y[0] + ahead + c);
    }
    if (!ends_a_sum(pixels, row)) continue;
    const size_t first = row - row % kRowsASum;
    if (!relu_backward.main.sums.empty()) sum_rows(writer, pixels, first, y[0], 1);
    if (y[1] != nullptr) sum_rows(writer, pixels, first, y[1], 2);
  }
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {
namespace {

constexpr int kMostGroups = 256;

}  // namespace

HWY_EXPORT(write_activations);
HWY_EXPORT(write_folded);
HWY_EXPORT(write_gradients);

void RowWriter::write(const float* values, int64_t stride, std::span<const int64_t> pixels) const {
  if (!epilogue.bias.empty())
    return HWY_DYNAMIC_DISPATCH(write_folded)(*this, values, stride, pixels);
  if (!epilogue.moments.empty())
    return HWY_DYNAMIC_DISPATCH(write_activations)(*this, values, stride, pixels);
  HWY_DYNAMIC_DISPATCH(write_gradients)(*this, values, stride, pixels);
}

EpilogueRun::EpilogueRun(Workers& workers, const Epilogue& epilogue, int64_t items)
    : workers_(workers),
      epilogue_(epilogue),
      groups_(items, divide_up(items, kMostGroups)),
      totals_(workers.partial_sums(groups_.count * 3 * epilogue.out.shape.c)) {}

Blocks EpilogueRun::channel_blocks(int channels) {
  return {channels, RowWriter::kMaxChannels, kWidestPanel};
}

void EpilogueRun::finish() {
  const size_t channels = epilogue_.out.shape.c;
  const std::span<double> total = totals_.first(3 * channels);
  for (int64_t group = 1; group < groups_.count; ++group) {
    const double* part = &totals_[group * total.size()];
#pragma omp simd
    for (size_t i = 0; i < total.size(); ++i) total[i] += part[i];
  }
  std::copy_n(total.data(), epilogue_.moments.size(), epilogue_.moments.data());
  // The sum of g * (y - mean), from those of g * y and of g.
  const auto deliver = [&](const GradientSums& norm, int row) {
    for (size_t c = 0; c < norm.sums.size() / 2; ++c) {
      norm.sums[c] = total[c];
      norm.sums[channels + c] =
          norm.input.y
              ? total[row * channels + c] - norm.input.statistics[kMean * channels + c] * total[c]
              : 0;
    }
  };
  deliver(epilogue_.relu_backward.main, 1);
  deliver(epilogue_.relu_backward.residual, 2);
}

}  // namespace simclr::cpu
#endif
