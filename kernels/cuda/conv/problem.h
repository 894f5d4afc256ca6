// What a convolution kernel is chosen for. Builds without CUDA use this header too.
#pragma once

#include <array>
#include <compare>
#include <string_view>

#include "kernels/ops/conv.h"

namespace simclr::cuda {

// A FoldedConv is a forward pass, and each layout of a Gemm is one of the first three. A Linear and
// a LinearInputGradient have passes of their own, because only some kernels have their epilogues.
enum class ConvPass : uint8_t {
  kForward,
  kInputGradient,
  kWeightGradient,
  kLinear,
  kLinearInputGradient,
};

inline constexpr std::array kConvPasses = {ConvPass::kForward, ConvPass::kInputGradient,
                                           ConvPass::kWeightGradient};
inline constexpr std::array kAllPasses = {ConvPass::kForward, ConvPass::kInputGradient,
                                          ConvPass::kWeightGradient, ConvPass::kLinear,
                                          ConvPass::kLinearInputGradient};

constexpr bool is_linear(ConvPass pass) {
  return pass == ConvPass::kLinear || pass == ConvPass::kLinearInputGradient;
}

// As tuning tables spell it.
constexpr std::string_view pass_name(ConvPass pass) {
  constexpr std::array kNames = {"forward", "dgrad", "wgrad", "linear", "dlinear"};
  return kNames[static_cast<size_t>(pass)];
}

struct ConvProblem {
  ConvPass pass = ConvPass::kForward;
  ConvShape shape;

  // Views need no input gradient, and no linear layer reads them.
  constexpr bool exists() const {
    if (is_linear(pass))
      return shape.input.c != kViewChannels && shape.size == 1 && shape.stride == 1;
    return pass != ConvPass::kInputGradient || (shape.input.c != kViewChannels && shape.size != 7);
  }

  bool operator==(const ConvProblem&) const = default;
  std::strong_ordering operator<=>(const ConvProblem& other) const { return key() <=> other.key(); }

 private:
  std::array<int, 8> key() const {
    const Shape& in = shape.input;
    return {in.n,          in.h,       in.w,         in.c,
            shape.filters, shape.size, shape.stride, static_cast<int>(pass)};
  }
};

}  // namespace simclr::cuda
