// The general matrix product.
#pragma once

#include "kernels/ops/conv.h"

namespace simclr {

// Which operand is transposed, in BLAS's letters.
enum class GemmLayout : uint8_t { kNT, kNN, kTN };

// c[M, N] = op(a) op(b), on row-major matrices of shape [rows, 1, 1, columns]. Every count of
// columns is a multiple of 8. The type of c is the activation type or kF32 for kNT, the activation
// type for kNN, and kF32 for kTN.
struct Gemm {
  GemmLayout layout = GemmLayout::kNT;
  Tensor a;
  Tensor b;
  Tensor c;  // out

  // The three layouts are the three passes of a 1x1 convolution, whose main loops they share.
  template <class Visit>
  auto as_convolution(const Visit& visit) const {
    if (layout == GemmLayout::kNT) return visit(ConvForward{{a.shape, c.shape.c}, a, b, c});
    if (layout == GemmLayout::kNN)
      return visit(ConvInputGradient{{c.shape, a.shape.c}, a, b, {}, {}, c});
    return visit(ConvWeightGradient{
        {b.shape, a.shape.c}, b, a, {c.as<float>(), c.size_bytes() / sizeof(float)}});
  }

  static constexpr const char* kName = "matrix product";
  OpCost cost() const {
    return as_convolution([](const auto& conv) { return conv.cost(); });
  }
};
SIMCLR_DECLARE_KERNELS(Gemm)
SIMCLR_DECLARE_SCRATCH(Gemm)

}  // namespace simclr
