// A fast exponential, for a file that is compiled once for each instruction set. Include it after
// vectors.h; like that, it has no include guard.
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {

// exp(x) = 2^n exp(r), within 4e-7 for x up to 88, in half the instructions of a general exp. It is
// zero where the result would be lost in any sum, and could slow a product down as a denormal.
template <class V>
HWY_INLINE V flushed_exp(V x) {
  const hn::DFromV<V> d;
  // Adding this leaves n + 127, which is the exponent field of 2^n, in the lowest bits.
  const auto rounder = hn::Set(d, 0x1.8p23F + 127);
  const auto shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), rounder);
  const auto r =
      hn::NegMulAdd(hn::Sub(shifted, rounder), hn::Set(d, std::numbers::ln2_v<float>), x);
  auto series = hn::Set(d, 1.0F / 720);
#pragma GCC unroll 6
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, hn::Set(d, term));
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), shifted));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -60)), hn::Mul(series, hn::BitCast(d, power)));
}

}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
