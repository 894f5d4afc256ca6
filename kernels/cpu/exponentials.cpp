#include "kernels/cpu/exponentials.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/exponentials.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"
// After vectors.h.
#include "kernels/cpu/flushed_exp.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

void add_exponentials(const float* cosines, int count, float scale, float& largest, double& sum) {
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

HWY_EXPORT(add_exponentials);
HWY_EXPORT(to_weights);

void add_exponentials(const float* cosines, int count, float scale, float& largest, double& sum) {
  HWY_DYNAMIC_DISPATCH(add_exponentials)(cosines, count, scale, largest, sum);
}

void to_weights(float* cosines, int count, float scale, float own_lse, const float* logsumexp) {
  HWY_DYNAMIC_DISPATCH(to_weights)(cosines, count, scale, own_lse, logsumexp);
}

}  // namespace simclr::cpu
#endif
