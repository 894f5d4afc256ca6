#include "kernels/cuda/conv/pointwise_variants.h"

#include <algorithm>

#include "kernels/cuda/conv/mma_variants.h"

namespace simclr::cuda {
namespace {

// With more weights than this in shared memory, a block would be alone on its multiprocessor.
constexpr int kMostSourceChannels = 256;

int source_channels(const ConvProblem& problem) {
  return problem.pass == ConvPass::kForward ? problem.shape.input.c : problem.shape.filters;
}

}  // namespace

bool supports_pointwise(const Target& target, const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  return !target.turing() && supports_tile(target, problem, TileKind::k128x64) && shape.size == 1 &&
         shape.stride == 1 && source_channels(problem) <= kMostSourceChannels;
}

PointwisePlan plan_pointwise(const Target& target, const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  PointwisePlan plan{
      .pixels = static_cast<int>(shape.input.pixels()),
      .source_channels = source_channels(problem),
      .channels = problem.pass == ConvPass::kForward ? shape.filters : shape.input.c};
  plan.steps = divide_up(plan.source_channels, kTileK);
  plan.column_tiles = divide_up(plan.channels, kPointwiseTile.columns);
  const int resident =
      target.multiprocessors * resident_blocks(target, pointwise_block(plan.steps));
  plan.parts =
      std::clamp(resident / plan.column_tiles, 1, divide_up(plan.pixels, kPointwiseTile.rows));
  return plan;
}

ConvPlan pointwise_plan(const Target& target, const ConvProblem& problem) {
  const PointwisePlan plan = plan_pointwise(target, problem);
  if (problem.pass == ConvPass::kForward) {
    return {.scratch_bytes = channel_parts_bytes(kForwardSums, plan.channels, plan.parts),
            .forward = [plan](Queue& queue, const ConvForward& op, const Folding& folding) {
              enqueue_pointwise(queue, plan, op, folding);
            }};
  }
  return {.scratch_bytes = channel_parts_bytes(kInputGradientSums, plan.channels, plan.parts),
          .input_gradient = [plan](Queue& queue, const ConvInputGradient& op) {
            enqueue_pointwise(queue, plan, op);
          }};
}

}  // namespace simclr::cuda
