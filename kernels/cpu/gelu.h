// The GELU in its erf form, for a file that is compiled once for each instruction set. Include it
// after flushed_exp.h; like that, it has no include guard.
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {

// gelu(x) = x cdf(x) and its derivative, where cdf is the standard normal distribution's. The tail
// is formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8 and shares its exponential
// with the derivative.
template <class D>
struct Gelu {
  HWY_INLINE Gelu(D d, hn::Vec<D> x) {
    constexpr float kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;  // of the density
    const auto one = hn::Set(d, 1);
    const auto t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(d, 0.2316419F), one));
    auto series = hn::Set(d, kPeak * 1.330274429F);
#pragma GCC unroll 4
    for (const float term : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
      series = hn::MulAdd(series, t, hn::Set(d, kPeak * term));
    const auto bell = flushed_exp(hn::Mul(hn::Mul(x, hn::Set(d, -0.5F)), x));
    const auto tail = hn::Mul(hn::Mul(series, t), bell);
    const auto cdf = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(one, tail));
    value = hn::Mul(x, cdf);
    derivative = hn::MulAdd(hn::Mul(x, hn::Set(d, kPeak)), bell, cdf);
  }

  hn::Vec<D> value;
  hn::Vec<D> derivative;
};

}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
