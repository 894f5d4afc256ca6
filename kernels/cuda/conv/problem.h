// What a convolution kernel is chosen for. Builds without CUDA use this header too.
#pragma once

#include <array>
#include <compare>
#include <string_view>

#include "kernels/ops/conv.h"

namespace simclr::cuda {

// A FoldedConv is a forward pass, and each layout of a Gemm is one of the three.
enum class ConvPass : uint8_t { kForward, kInputGradient, kWeightGradient };

inline constexpr std::array kConvPasses = {ConvPass::kForward, ConvPass::kInputGradient,
                                           ConvPass::kWeightGradient};

// As tuning tables spell it.
constexpr std::string_view pass_name(ConvPass pass) {
  if (pass == ConvPass::kForward) return "forward";
  return pass == ConvPass::kInputGradient ? "dgrad" : "wgrad";
}

struct ConvProblem {
  ConvPass pass = ConvPass::kForward;
  ConvShape shape;

  // Views need no input gradient.
  constexpr bool exists() const {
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
