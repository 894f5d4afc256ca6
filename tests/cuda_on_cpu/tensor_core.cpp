#include "tests/cuda_on_cpu/tensor_core.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/cuda_on_cpu/machine.h"

namespace cuda_on_cpu {
namespace {

constexpr int kRows = MatrixProduct::kRows;
constexpr int kColumns = MatrixProduct::kColumns;

// The layout of a floating-point format, in the low bits of a word.
struct Encoding {
  int exponent_bits;
  int fraction_bits;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint32_t infinity() const { return ((1U << exponent_bits) - 1) << fraction_bits; }
  constexpr uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }
  constexpr bool is_special(uint32_t bits) const { return (bits & infinity()) == infinity(); }
};

constexpr Encoding kFloat{8, 23};

// significand * 2^exponent, with a significand below 2 in size. A zero never decides an alignment.
struct Unpacked {
  float significand;
  int exponent;
};

template <Encoding kEncoding>
Unpacked unpack(uint32_t bits) {
  constexpr int kOne = 1 << kEncoding.fraction_bits;
  constexpr int kExponentOfZero = -1000;
  const auto field = static_cast<int>((bits & kEncoding.infinity()) >> kEncoding.fraction_bits);
  const int size = static_cast<int>(bits & (kOne - 1)) + (field != 0 ? kOne : 0);
  return {static_cast<float>((bits & kEncoding.sign()) != 0 ? -size : size) * (1.0F / kOne),
          size == 0 ? kExponentOfZero : (field != 0 ? field : 1) - kEncoding.bias()};
}

template <int kSizeK, int kExtent>
struct Operand {
  float significands[kSizeK][kExtent];
  int exponents[kSizeK][kExtent];

  template <Encoding kEncoding>
  void read(const uint32_t (*words)[kExtent]) {
    for (int k = 0; k < kSizeK; ++k) {
#pragma omp simd
      for (int i = 0; i < kExtent; ++i) {
        const auto [significand, exponent] = unpack<kEncoding>(words[k / 2][i] >> k % 2 * 16);
        significands[k][i] = significand;
        exponents[k][i] = exponent;
      }
    }
  }
};

// significand * 2^shift, without its fraction.
int truncated(float significand, int shift) {
  const int field = shift + kFloat.bias();
  return static_cast<int>(significand *
                          std::bit_cast<float>((field > 0 ? field : 0) << kFloat.fraction_bits));
}

// units * 2^exponent, toward zero. From 2^128 on it is infinite.
float to_float(double units, int exponent) {
  constexpr int64_t kBeyondFloat = (int64_t{1} << 29) - 1;
  constexpr double kSmallestFloat = 0x1p-149;
  const double exact = units * std::bit_cast<double>(int64_t{exponent + 1023} << 52);
  const double on_grid = std::trunc(exact * (1 / kSmallestFloat)) * kSmallestFloat;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<int64_t>(on_grid) & ~kBeyondFloat));
}

// Adds the block of products that starts at `first_pair`. The loops vectorise over the columns.
template <Encoding kEncoding, int kBlock, int kFractionBits>
[[gnu::flatten]] void add_block(MatrixProduct& product, int first_pair) {
  constexpr int kLowestExponent = -108 - kFractionBits;  // -132 on an A100, -133 on an H100
  Operand<kBlock, kRows> a;
  Operand<kBlock, kColumns> b;
  a.template read<kEncoding>(product.a + first_pair);
  b.template read<kEncoding>(product.b + first_pair);
  for (int row = 0; row < kRows; ++row) {
#pragma omp simd
    for (int column = 0; column < kColumns; ++column) {
      float& sum = product.sums[row][column];
      const auto [significand, exponent] = unpack<kFloat>(std::bit_cast<uint32_t>(sum));
      int top = exponent > kLowestExponent ? exponent : kLowestExponent;
#pragma GCC unroll 16
      for (int k = 0; k < kBlock; ++k) {
        const int own = a.exponents[k][row] + b.exponents[k][column];
        top = own > top ? own : top;
      }
      const int unit = top - kFractionBits;
      int products = 0;  // 16 of them just fit, without the accumulator
#pragma GCC unroll 16
      for (int k = 0; k < kBlock; ++k) {
        products += truncated(a.significands[k][row] * b.significands[k][column],
                              a.exponents[k][row] + b.exponents[k][column] - unit);
      }
      sum = to_float(static_cast<double>(products) + truncated(significand, exponent - unit), unit);
    }
  }
}

template <Encoding kEncoding>
void add_finite(int size_k, MatrixProduct& product) {
  if (settings().capability >= 90) {
    if (size_k == 16) return add_block<kEncoding, 16, 25>(product, 0);
    return add_block<kEncoding, 8, 25>(product, 0);
  }
  for (int k = 0; k < size_k; k += 8) add_block<kEncoding, 8, 24>(product, k / 2);
}

// Infinities and NaNs spread as they do in ordinary arithmetic.
void spread_specials(Format format, int size_k, const MatrixProduct& before, MatrixProduct& after) {
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) {
      double sum = before.sums[row][column];
      for (int k = 0; k < size_k; ++k) {
        sum += double{widen(format, before.a[k / 2][row] >> k % 2 * 16)} *
               widen(format, before.b[k / 2][column] >> k % 2 * 16);
      }
      if (!std::isfinite(sum)) after.sums[row][column] = static_cast<float>(sum);
    }
  }
}

struct Contents {
  bool is_zero;
  bool has_specials;
};

template <Encoding kEncoding, class Word, int kExtent>
Contents contents_of(const Word (*words)[kExtent], int count) {
  uint32_t bits = 0;
  uint32_t specials = 0;
  const Word* flat = words[0];
#pragma omp simd reduction(| : bits, specials)
  for (int i = 0; i < count * kExtent; ++i) {
    const auto word = std::bit_cast<uint32_t>(flat[i]);
    bits |= word;
    specials |= static_cast<uint32_t>(kEncoding.is_special(word)) |
                static_cast<uint32_t>(kEncoding.is_special(word >> 16));
  }
  return {bits == 0, specials != 0};
}

template <Encoding kEncoding>
void run(Format format, int size_k, MatrixProduct& product) {
  const Contents a = contents_of<kEncoding>(product.a, size_k / 2);
  const Contents b = contents_of<kEncoding>(product.b, size_k / 2);
  if (a.has_specials || b.has_specials || contents_of<kFloat>(product.sums, kRows).has_specials) {
    const MatrixProduct before = product;
    add_finite<kEncoding>(size_k, product);
    return spread_specials(format, size_k, before, product);
  }
  // The tiles of small test shapes are mostly padding, which leaves the sums as they are.
  if (!a.is_zero && !b.is_zero) add_finite<kEncoding>(size_k, product);
}

}  // namespace

void run_tensor_core(Format format, int size_k, MatrixProduct& product) {
  if (format == Format::kBf16) return run<Encoding{8, 7}>(format, size_k, product);
  run<Encoding{5, 10}>(format, size_k, product);
}

}  // namespace cuda_on_cpu
