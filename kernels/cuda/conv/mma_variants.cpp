#include "kernels/cuda/conv/mma_variants.h"

#include <algorithm>

namespace simclr::cuda {
namespace {

// Splits run along blockIdx.y, and each has at least one of the sum's `steps`.
int most_splits(int64_t steps) { return static_cast<int>(std::min<int64_t>(steps, 0xFFFF)); }

}  // namespace

bool supports_plain(const Target& target, const ConvShape& /*shape*/) {
  return target.type == DType::kF32;
}

ConvPlan plain_forward(const Target& target, const ConvShape& shape, int /*splits*/) {
  const Sweep sweep = plan_sweep(target, shape.output());
  return {.scratch_bytes = channel_parts_bytes(kForwardSums, shape.filters, sweep.blocks_down),
          .forward = [sweep](Queue& queue, const ConvForward& op, const Folding& folding) {
            enqueue_plain(queue, sweep, op, folding);
          }};
}

ConvPlan plain_input_gradient(const Target& target, const ConvShape& shape, int /*splits*/) {
  const Sweep sweep = plan_sweep(target, shape.input);
  return {
      .scratch_bytes = channel_parts_bytes(kInputGradientSums, shape.input.c, sweep.blocks_down),
      .input_gradient = [sweep](Queue& queue, const ConvInputGradient& op) {
        enqueue_plain(queue, sweep, op);
      }};
}

ConvPlan plain_weight_gradient(const Target& target, const ConvShape& shape, int splits) {
  if (splits == 0) splits = plain_weight_gradient_splits(target, shape);
  return {.scratch_bytes = split_bytes(splits, shape.weights().elements()),
          .splits = splits,
          .most_splits = most_splits(shape.output().pixels()),
          .weight_gradient = [splits](Queue& queue, const ConvWeightGradient& op) {
            enqueue_plain(queue, splits, op);
          }};
}

bool supports_stem(const Target& target, const ConvShape& shape) {
  return target.type != DType::kF32 && shape.input.c == kViewChannels;
}

ConvPlan stem_forward(const Target& target, const ConvShape& shape, int /*splits*/) {
  const StemPlan plan = plan_stem(target, shape);
  return {.scratch_bytes = channel_parts_bytes(kForwardSums, shape.filters, plan.forward_blocks),
          .forward = [plan](Queue& queue, const ConvForward& op, const Folding& folding) {
            enqueue_stem(queue, plan, op, folding);
          }};
}

ConvPlan stem_weight_gradient(const Target& target, const ConvShape& shape, int splits) {
  StemPlan plan = plan_stem(target, shape);
  if (splits != 0) plan.gradient_blocks = splits;
  return {.scratch_bytes = split_bytes(plan.gradient_blocks, shape.weights().elements()),
          .splits = plan.gradient_blocks,
          .most_splits = most_splits(plan.tile_count),
          .weight_gradient = [plan](Queue& queue, const ConvWeightGradient& op) {
            enqueue_stem(queue, plan, op);
          }};
}

bool supports_window(const Target& target, const ConvShape& shape) {
  return target.type != DType::kF32 && shape.input.c != kViewChannels && shape.size > 1 &&
         shape.input.c <= kTileK;
}

ConvPlan window_forward(const Target& target, const ConvShape& shape, int /*splits*/) {
  const WindowPlan plan = plan_window(target, shape);
  return {.scratch_bytes = channel_parts_bytes(kForwardSums, shape.filters, plan.gather.parts()),
          .forward = [plan](Queue& queue, const ConvForward& op, const Folding& folding) {
            enqueue_window(queue, plan, op, folding);
          }};
}

// The weight gradient's columns run straight through the taps, so it takes any number of them.
bool supports_tile(const Target& target, const ConvProblem& problem, TileKind tile) {
  const ConvShape& shape = problem.shape;
  return target.type != DType::kF32 && shape.input.c != kViewChannels &&
         (shape.size * shape.size <= kMostTaps || problem.pass == ConvPass::kWeightGradient) &&
         (tile != TileKind::k256x64 || !target.turing());
}

ConvPlan tiled_plan(const Target& target, const ConvProblem& problem, TileKind tile, int splits) {
  const ConvShape& shape = problem.shape;
  if (problem.pass == ConvPass::kForward) {
    const GatherPlan plan = plan_forward(target, shape, tile);
    return {.scratch_bytes = channel_parts_bytes(kForwardSums, shape.filters, plan.parts()),
            .forward = [plan](Queue& queue, const ConvForward& op, const Folding& folding) {
              enqueue_tiled(queue, plan, op, folding);
            }};
  }
  if (problem.pass == ConvPass::kInputGradient) {
    const GatherPlan plan = plan_input_gradient(target, shape, tile);
    return {.scratch_bytes = channel_parts_bytes(kInputGradientSums, shape.input.c, plan.parts()),
            .input_gradient = [plan](Queue& queue, const ConvInputGradient& op) {
              enqueue_tiled(queue, plan, op);
            }};
  }
  WeightGradientPlan plan = plan_weight_gradient(target, shape, tile);
  if (splits != 0) plan.splits = splits;
  return {.scratch_bytes = split_bytes(plan.splits, shape.weights().elements()),
          .splits = plan.splits,
          .most_splits = most_splits(plan.steps()),
          .weight_gradient = [plan](Queue& queue, const ConvWeightGradient& op) {
            enqueue_tiled(queue, plan, op);
          }};
}

}  // namespace simclr::cuda
