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

HWY_INLINE void add_product(hn::Vec<Channels> a, hn::Vec<Channels> b, float* sum) {
  hn::Store(hn::MulAdd(a, b, hn::Load(Channels(), sum)), Channels(), sum);
}

void write_activations(RowWriter& writer, const float* values, int64_t stride,
                       std::span<const int64_t> pixels) {
  const Channels d;
  const int channels = writer.channels;
  float* const out = writer.epilogue.out.as<float>();
  for (size_t row = 0; row < pixels.size(); ++row, values += stride) {
    const int64_t offset = row_offset(writer, pixels, row);
    const int64_t ahead = row_offset(writer, pixels, row + kRowsAhead);
    for (int c = 0; c < channels; c += hn::Lanes(d)) {
      __builtin_prefetch(out + ahead + c, 1);
      const auto value = hn::LoadU(d, values + c);
      hn::StoreU(value, d, out + offset + c);
      const auto centred = hn::Sub(value, hn::Load(d, writer.origin + c));
      add_product(centred, hn::Set(d, 1), writer.sums[0] + c);
      add_product(centred, centred, writer.sums[1] + c);
    }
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

void write_gradients(RowWriter& writer, const float* values, int64_t stride,
                     std::span<const int64_t> pixels) {
  const Channels d;
  const hn::RebindToSigned<Channels> integers;
  const auto lane_bits = hn::Shl(hn::Set(integers, 1), hn::Iota(integers, 0));
  const int channels = writer.channels;
  const Gate& gate = writer.epilogue.gate;
  float* const out = writer.epilogue.out.as<float>();
  const uint8_t* const mask = gate.mask.data();
  const float* const y[] = {gate.main.input.y.as<float>(), gate.residual.input.y.as<float>()};
  const float* const mean[] = {gate.main.input.statistics.data(),
                               gate.residual.input.statistics.data()};
  const int first_channel = writer.first_channel;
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
        const auto open = hn::TestBit(hn::Set(integers, mask[i / 8] >> (i % 8)), lane_bits);
        value = hn::IfThenElseZero(hn::RebindMask(d, open), value);
      }
      hn::StoreU(value, d, out + i);
      add_product(value, hn::Set(d, 1), writer.sums[0] + c);
#pragma GCC unroll 2
      for (int norm = 0; norm < 2; ++norm) {
        if (y[norm] == nullptr) break;
        __builtin_prefetch(y[norm] + ahead + c);
        const auto centred =
            hn::Sub(hn::LoadU(d, y[norm] + i), hn::LoadU(d, mean[norm] + first_channel + c));
        add_product(value, centred, writer.sums[1 + norm] + c);
      }
    }
  }
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {
namespace {

constexpr int kRowsInFloat = 64;
constexpr int kMostGroups = 256;

}  // namespace

HWY_EXPORT(write_activations);
HWY_EXPORT(write_folded);
HWY_EXPORT(write_gradients);

void RowWriter::write(const float* values, int64_t stride, std::span<const int64_t> pixels) {
  if (!epilogue.bias.empty())
    return HWY_DYNAMIC_DISPATCH(write_folded)(*this, values, stride, pixels);
  if (epilogue.moments.empty()) {
    HWY_DYNAMIC_DISPATCH(write_gradients)(*this, values, stride, pixels);
  } else {
    if (rows_ == 0) std::copy_n(values, channels, origin);
    HWY_DYNAMIC_DISPATCH(write_activations)(*this, values, stride, pixels);
  }
  rows_ += static_cast<int>(pixels.size());
  if (rows_ >= kRowsInFloat) flush();
}

void RowWriter::flush() {
  if (rows_ == 0) return;
  const int stride = epilogue.out.shape.c;
  double* totals = totals_ + first_channel;
  if (epilogue.moments.empty()) {
    for (int row = 0; row < 3; ++row) {
#pragma omp simd
      for (int c = 0; c < channels; ++c) totals[row * stride + c] += sums[row][c];
    }
  } else {
#pragma omp simd
    for (int c = 0; c < channels; ++c) {
      const double from_origin = rows_ * double{origin[c]};
      totals[c] += sums[0][c] + from_origin;
      totals[stride + c] += sums[1][c] + origin[c] * (2.0 * sums[0][c] + from_origin);
    }
  }
  for (float* row : sums) std::fill_n(row, channels, 0.0F);
  rows_ = 0;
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
  const auto deliver = [&](std::span<double> sums, int second_row) {
    if (sums.empty()) return;
    std::copy_n(total.data(), channels, sums.data());
    std::copy_n(&total[second_row * channels], channels, &sums[channels]);
  };
  deliver(epilogue_.moments, 1);
  deliver(epilogue_.gate.main.sums, 1);
  deliver(epilogue_.gate.residual.sums, 2);
}

}  // namespace simclr::cpu
#endif
