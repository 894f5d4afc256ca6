// A convolution as a step runs it, without its buffers. Builds without CUDA use this header too.
#pragma once

#include <optional>

#include "kernels/cuda/conv/problem.h"
#include "kernels/ops/op.h"

namespace simclr::cuda {

// The optional arguments change what the epilogue moves, and so which variant is fastest.
struct ConvWorkload {
  ConvProblem problem;
  // Of a forward pass:
  bool has_sums = false;
  bool has_fp32_output = false;
  // Of an input gradient:
  bool has_skip = false;
  bool skip_is_halved = false;
  int norms = 0;
  // Of a linear layer, and for the GELU also of its input gradient:
  bool has_y = false;
  bool has_gelu = false;
  bool has_residual = false;

  auto operator<=>(const ConvWorkload&) const = default;
};

inline ConvWorkload workload_of(const ConvForward& op) {
  return {.problem = {ConvPass::kForward, op.shape},
          .has_sums = !op.sums.empty(),
          .has_fp32_output = op.y.type == DType::kF32};
}

inline ConvWorkload workload_of(const ConvInputGradient& op) {
  const ReluBackward& relu = op.relu_backward;
  return {.problem = {ConvPass::kInputGradient, op.shape},
          .has_skip = static_cast<bool>(op.skip),
          .skip_is_halved = op.skip && op.skip.shape != op.shape.input,
          .norms = (relu.main.input.y ? 1 : 0) + (relu.residual.input.y ? 1 : 0)};
}

inline ConvWorkload workload_of(const ConvWeightGradient& op) {
  return {.problem = {ConvPass::kWeightGradient, op.shape}};
}

inline ConvWorkload workload_of(const Linear& op) {
  return {.problem = {ConvPass::kLinear, op.conv_shape()},
          .has_y = static_cast<bool>(op.y),
          .has_gelu = static_cast<bool>(op.gelu),
          .has_residual = static_cast<bool>(op.sum)};
}

inline ConvWorkload workload_of(const LinearInputGradient& op) {
  return {.problem = {ConvPass::kLinearInputGradient, op.conv_shape()},
          .has_gelu = static_cast<bool>(op.gelu_input)};
}

// Without the bias gradient, which has one kernel.
inline ConvWorkload workload_of(const LinearWeightGradient& op) {
  return {.problem = {ConvPass::kWeightGradient, op.conv_shape()}};
}

// Nothing for an operation of training that has no variants.
inline std::optional<ConvWorkload> find_workload(const Op& op) {
  if (const auto* conv = std::get_if<ConvForward>(&op)) return workload_of(*conv);
  if (const auto* conv = std::get_if<ConvInputGradient>(&op)) return workload_of(*conv);
  if (const auto* conv = std::get_if<ConvWeightGradient>(&op)) return workload_of(*conv);
  if (const auto* linear = std::get_if<Linear>(&op)) return workload_of(*linear);
  if (const auto* linear = std::get_if<LinearInputGradient>(&op)) return workload_of(*linear);
  if (const auto* linear = std::get_if<LinearWeightGradient>(&op)) return workload_of(*linear);
  const auto* stem = std::get_if<StemBackward>(&op);
  if (stem != nullptr && stem->shape.input.c != kViewChannels)
    return workload_of(stem->from_stored_dy());
  if (const auto* gemm = std::get_if<Gemm>(&op))
    return gemm->as_convolution([](const auto& conv) { return workload_of(conv); });
  return std::nullopt;
}

}  // namespace simclr::cuda
