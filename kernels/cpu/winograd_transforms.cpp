// The loops over a matrix are unrolled whole, so that its zeros and ones cost nothing.
#include "kernels/cpu/winograd_transforms.h"

#include "kernels/cpu/winograd_matrices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Channels>;

template <Transform kTransform, int kTile>
struct Sandwich {
  static constexpr SmallMatrix kMatrix = winograd_matrix(kTransform, kTile);

  // One row of the matrix times `values`, from the last column down.
  template <int kRow, int kColumn = kMatrix.columns - 1, bool kStarted = false>
  static HWY_INLINE Vector dot(const Vector* values, Vector sum) {
    if constexpr (kColumn < 0) {
      return sum;
    } else if constexpr (kMatrix.at[kRow][kColumn] == 0) {
      return dot<kRow, kColumn - 1, kStarted>(values, sum);
    } else {
      constexpr auto kWeight = static_cast<float>(kMatrix.at[kRow][kColumn]);
      const Vector weight = hn::Set(Channels(), kWeight);
      const Vector value = values[kColumn];
      if constexpr (kWeight == 1) {
        sum = kStarted ? hn::Add(sum, value) : value;
      } else {
        sum = kStarted ? hn::MulAdd(weight, value, sum) : hn::Mul(weight, value);
      }
      return dot<kRow, kColumn - 1, true>(values, sum);
    }
  }

  template <int kRow = 0>
  static HWY_INLINE void times(const Vector* values, Vector* out, int stride) {
    out[kRow * stride] = dot<kRow>(values, values[0]);
    if constexpr (kRow + 1 < kMatrix.rows) times<kRow + 1>(values, out, stride);
  }

  static void run(const float* const* in, float* const* out, int count) {
    constexpr int kIn = kMatrix.columns;
    constexpr int kOut = kMatrix.rows;
    const Channels d;
    for (int64_t c = 0; c < count; c += hn::Lanes(d)) {
      Vector half[kOut * kIn];
      for (int column = 0; column < kIn; ++column) {
        Vector values[kIn];
#pragma GCC unroll 6
        for (int row = 0; row < kIn; ++row) values[row] = hn::LoadU(d, in[row * kIn + column] + c);
        times(values, half + column, kIn);
      }
      for (int row = 0; row < kOut; ++row) {
        Vector values[kOut];
        times(half + row * kIn, values, 1);
#pragma GCC unroll 6
        for (int i = 0; i < kOut; ++i) hn::StoreU(values[i], d, out[row * kOut + i] + c);
      }
    }
  }
};

template <int kTile>
auto sandwich_for(Transform transform) {
  if (transform == Transform::kInput) return Sandwich<Transform::kInput, kTile>::run;
  if (transform == Transform::kFilter) return Sandwich<Transform::kFilter, kTile>::run;
  if (transform == Transform::kOutput) return Sandwich<Transform::kOutput, kTile>::run;
  if (transform == Transform::kOutputGradient)
    return Sandwich<Transform::kOutputGradient, kTile>::run;
  return Sandwich<Transform::kFilterGradient, kTile>::run;
}

void run_transform(Transform transform, int tile, const float* const* in, float* const* out,
                   int count) {
  (tile == 3 ? sandwich_for<3>(transform) : sandwich_for<4>(transform))(in, out, count);
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(run_transform);

void winograd_transform(Transform transform, int tile, const float* const* in, float* const* out,
                        int count) {
  HWY_DYNAMIC_DISPATCH(run_transform)(transform, tile, in, out, count);
}

}  // namespace simclr::cpu
#endif
