#include "kernels/cuda/linear/variants.h"

namespace simclr::cuda {

ConvPlan linear_plan(const ConvProblem& problem, TileKind tile, const LinearKernels& kernels) {
  const ConvShape& shape = problem.shape;
  const bool is_forward = problem.pass == ConvPass::kLinear;
  LinearPlan plan{.rows = static_cast<int>(shape.input.pixels()),
                  .columns = is_forward ? shape.filters : shape.input.c,
                  .depth = is_forward ? shape.input.c : shape.filters,
                  .tile = tile};
  plan.column_tiles = divide_up(plan.columns, tile_size(tile).columns);
  plan.blocks = divide_up(plan.rows, tile_size(tile).rows) * plan.column_tiles;
  if (is_forward) {
    return {.linear = [plan, kernels](Queue& queue, const Linear& op) {
      kernels.forward(queue, plan, op);
    }};
  }
  return {.linear_input_gradient = [plan, kernels](Queue& queue, const LinearInputGradient& op) {
    kernels.input_gradient(queue, plan, op);
  }};
}

// That of the 1x1 convolution. Few transformers are narrow enough to gain from a 256x64 kernel.
TileKind default_linear_tile(const Target& target, const ConvProblem& problem) {
  const GatherPlan plan = problem.pass == ConvPass::kLinear
                              ? plan_forward(target, problem.shape)
                              : plan_input_gradient(target, problem.shape);
  return plan.tile == TileKind::k128x128 ? plan.tile : TileKind::k128x64;
}

}  // namespace simclr::cuda
