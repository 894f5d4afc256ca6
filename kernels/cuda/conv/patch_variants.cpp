#include "kernels/cuda/conv/patch_variants.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/conv/mma_variants.h"

namespace simclr::cuda {

bool supports_patch(const Target& target, const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  // On a smaller map, at least half of every tile would be wasted.
  const bool fills_tiles = std::min(shape.input.h, shape.input.w) > kPatchTileSide / 2;
  return !target.turing() && supports_tile(target, problem, TileKind::k128x64) && shape.size == 3 &&
         shape.stride == 1 && fills_tiles &&
         plan_patch(target, problem).source_channels <= kPatchChannels;
}

PatchPlan plan_patch(const Target& target, const ConvProblem& problem) {
  const Shape in = problem.shape.input;
  PatchPlan plan{.map = {in.h, in.w},
                 .tiles = {divide_up(in.h, kPatchTileSide), divide_up(in.w, kPatchTileSide)},
                 .source_channels = in.c,
                 .channels = problem.shape.filters};
  if (problem.pass == ConvPass::kInputGradient) std::swap(plan.source_channels, plan.channels);
  plan.tile_count = in.n * plan.tiles.area();
  plan.channel_tiles = divide_up(plan.channels, kPatchChannels);
  const BlockNeeds block =
      problem.pass == ConvPass::kWeightGradient ? kPatchGradientBlock : kPatchBlock;
  const int resident = target.multiprocessors * resident_blocks(target, block);
  plan.parts = std::clamp(resident / plan.channel_tiles, 1, plan.tile_count);
  return plan;
}

ConvPlan patch_plan(const Target& target, const ConvProblem& problem, int splits) {
  PatchPlan plan = plan_patch(target, problem);
  if (splits != 0) plan.parts = splits;
  const auto enqueue = [plan](Queue& queue, const auto&... arguments) {
    enqueue_patch(queue, plan, arguments...);
  };
  if (problem.pass == ConvPass::kWeightGradient) {
    return {.scratch_bytes = split_bytes(plan.parts, problem.shape.weights().elements()),
            .splits = plan.parts,
            .most_splits = plan.tile_count,
            .weight_gradient = enqueue};
  }
  const int kinds = problem.pass == ConvPass::kForward ? kForwardSums : kInputGradientSums;
  const size_t scratch_bytes = channel_parts_bytes(kinds, plan.channels, plan.parts);
  if (problem.pass == ConvPass::kForward)
    return {.scratch_bytes = scratch_bytes, .forward = enqueue};
  return {.scratch_bytes = scratch_bytes, .input_gradient = enqueue};
}

}  // namespace simclr::cuda
