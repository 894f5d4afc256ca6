#include "kernels/cpu/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE hn::Vec<D> words_of(D d, const float* first, const float* /*second*/, int column) {
  return load(d, first + column);
}

template <class D>
HWY_INLINE hn::Vec<D> words_of(D d, const Bf16* first, const Bf16* second, int column) {
  const auto low = hn::BitCast(d, hn::PromoteTo(hn::RebindToUnsigned<D>(),
                                                hn::LoadU(hn::Rebind<Bf16, D>(), first + column)));
  return second == nullptr ? low : hn::Or(low, load(d, second + column));
}

template <class T>
HWY_INLINE void pack_rows_of(const Rows rows, float* out, int64_t stride_k, int64_t stride_panel,
                             int width) {
  constexpr int kRowsAWord = std::is_same_v<T, Bf16> ? 2 : 1;
  const Floats d;
  const hn::CappedTag<float, kViewChannels> narrow;
  for (int row = 0; row < rows.count; row += kRowsAWord, out += stride_k) {
    const auto* first = reinterpret_cast<const T*>(rows.row(row));
    const bool paired = kRowsAWord == 2 && row + 1 < rows.count;
    const auto* second = paired ? reinterpret_cast<const T*>(rows.row(row + 1)) : nullptr;
    float* panel = out;
    int j = 0;
    int column = 0;
    for (; column + kLanes <= rows.length; column += kLanes) {
      hn::StoreU(words_of(d, first, second, column), d, panel + j);
      if ((j += kLanes) < width) continue;
      j = 0;
      panel += stride_panel;
    }
    if (column < rows.length) hn::StoreU(hn::Zero(d), d, panel + j);
    for (; column < rows.length; column += hn::Lanes(narrow), j += hn::Lanes(narrow))
      hn::StoreU(words_of(narrow, first, second, column), narrow, panel + j);
  }
}

void pack_row_block(const Rows& rows, float* out, int64_t stride_k, int64_t stride_panel,
                    int width) {
  if (rows.type == DType::kBF16)
    return pack_rows_of<Bf16>(rows, out, stride_k, stride_panel, width);
  pack_rows_of<float>(rows, out, stride_k, stride_panel, width);
}

// Four words of each of four rows.
HWY_INLINE void transpose_square(const std::byte* in, int64_t row_bytes, float* out, int width) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 16; ++i)
    std::memcpy(out + i / 4 * width + i % 4, in + i % 4 * row_bytes + i / 4 * 4, sizeof(float));
#else
  const hn::FixedTag<float, 4> d;
  const hn::FixedTag<uint8_t, 16> bytes;
  hn::Vec<decltype(d)> v[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i)
    v[i] = hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(in + i * row_bytes)));
  const auto low_even = hn::InterleaveLower(d, v[0], v[2]);
  const auto low_odd = hn::InterleaveLower(d, v[1], v[3]);
  const auto high_even = hn::InterleaveUpper(d, v[0], v[2]);
  const auto high_odd = hn::InterleaveUpper(d, v[1], v[3]);
  hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, out);
  hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, out + width);
  hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, out + 2 * width);
  hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, out + 3 * width);
#endif
}

void transpose_words(const Rows& rows, float* out, int width) {
  constexpr int kWordsAtOnce = 64;  // whose results stay in L1
  const int words = rows.length / values_a_word(rows.type);
  const int64_t row_bytes = rows.stride * size_of(rows.type);
  const int square_words = words / 4 * 4;
  const int square_rows = rows.count / 4 * 4;
  for (int k = 0; rows.count % kLanes != 0 && k < words; ++k)
    hn::StoreU(hn::Zero(Floats()), Floats(), out + k * width + rows.count / kLanes * kLanes);
  for (int first = 0; first < square_words; first += kWordsAtOnce) {
    const int end = std::min(first + kWordsAtOnce, square_words);
    for (int row = 0; row < square_rows; row += 4) {
      const std::byte* in = rows.row(row);
      for (int k = first; k < end; k += 4) {
        __builtin_prefetch(in + k / 4 % 4 * row_bytes + (k + kWordsAtOnce) * sizeof(float), 0, 2);
        transpose_square(in + k * sizeof(float), row_bytes, out + k * width + row, width);
      }
    }
  }
  for (int row = square_words < words ? 0 : square_rows; row < rows.count; ++row) {
    const std::byte* in = rows.row(row);
    for (int k = row < square_rows ? square_words : 0; k < words; ++k)
      std::memcpy(out + k * width + row, in + k * sizeof(float), sizeof(float));
  }
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(pack_row_block);
HWY_EXPORT(transpose_words);

void pack_rows(const Rows& rows, float* out, int64_t stride_k, int64_t stride_panel) {
  HWY_DYNAMIC_DISPATCH(pack_row_block)(rows, out, stride_k, stride_panel, panel_width());
}

void pack_rows(const Workers& workers, const Rows& rows, const Panels& panels, int64_t first_k) {
  const Blocks blocks(rows.count, 32, 2);
  workers.for_each(blocks.count, [&](int64_t task, float*) {
    Rows block = rows;
    block.data = rows.row(blocks.first(task));
    block.count = blocks.length(task);
    pack_rows(block, panels.at(first_k + blocks.first(task) / values_a_word(rows.type), 0),
              panels.width, panels.panel_stride());
  });
}

void transpose(const Rows& rows, float* out, int stride) {
  HWY_DYNAMIC_DISPATCH(transpose_words)(rows, out, stride);
}

void pack_columns(const Rows& rows, const Panels& panels) {
  for (int first = 0; first < rows.count; first += panels.width) {
    Rows block = rows;
    block.data = rows.row(first);
    block.count = std::min(panels.width, rows.count - first);
    transpose(block, panels.at(0, first), panels.width);
  }
}

void pack_columns(const Workers& workers, const Rows& rows, const Panels& panels) {
  const Blocks values(rows.length, 1024, 8);
  workers.for_each(values.count * divide_up(rows.count, panels.width), [&](int64_t task, float*) {
    const int64_t first_value = values.first(task % values.count);
    const int64_t first_row = task / values.count * panels.width;
    Rows block = rows;
    block.data = rows.row(first_row) + first_value * size_of(rows.type);
    block.count = std::min<int64_t>(panels.width, rows.count - first_row);
    block.length = values.length(task % values.count);
    transpose(block, panels.at(first_value / values_a_word(rows.type), first_row), panels.width);
  });
}

}  // namespace simclr::cpu
#endif
