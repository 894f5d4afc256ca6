#include "kernels/cuda/hopper/variants.h"

#include <algorithm>

#include "kernels/cuda/conv/patch_variants.h"

namespace simclr::cuda {

bool supports_wgmma(const Target& target, const ConvShape& shape) {
  const int64_t elements = std::max(shape.input.elements(), shape.output().elements());
  return target.has_wgmma && elements / kGroup < kMostWgmmaGroups &&
         supports_tile(target, {ConvPass::kForward, shape}, TileKind::k128x128);
}

ConvPlan wgmma_gather_plan(const Target& target, const ConvProblem& problem) {
  const WgmmaGatherPlan plan = plan_wgmma_gather(target, problem);
  const auto enqueue = [plan](Queue& queue, const auto&... arguments) {
    enqueue_wgmma(queue, plan, arguments...);
  };
  ConvPlan result{.scratch_bytes = plan.scratch_bytes()};
  if (problem.pass == ConvPass::kForward) result.forward = enqueue;
  if (problem.pass == ConvPass::kInputGradient) result.input_gradient = enqueue;
  if (problem.pass == ConvPass::kLinear) result.linear = enqueue;
  if (problem.pass == ConvPass::kLinearInputGradient) result.linear_input_gradient = enqueue;
  return result;
}

ConvPlan wgmma_gradient_plan(const Target& target, const ConvShape& shape, TileKind tile,
                             int splits) {
  const WgmmaGradientPlan plan = plan_wgmma_gradient(target, shape, tile, splits);
  const auto enqueue = [plan](Queue& queue, const auto&... arguments) {
    enqueue_wgmma(queue, plan, arguments...);
  };
  return {.scratch_bytes = plan.scratch_bytes(),
          .splits = plan.splits,
          .most_splits = std::min(plan.boxes.count(), 0xFFFF),
          .weight_gradient = enqueue,
          .with_bias_gradient = enqueue};
}

bool prefers_wgmma(const Target& target, Shape out) {
  const int64_t tiles = divide_up(out.pixels(), kWgmmaTile) * divide_up(out.c, kWgmmaTile);
  return supports_wgmma(target, {out, out.c}) && out.c >= kPanelChannels &&
         2 * tiles >= target.multiprocessors;
}

std::optional<std::string_view> hopper_default(const Target& target, const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  if (!supports_wgmma(target, shape) || shape.input.c < kPanelChannels / 2) return std::nullopt;
  if (shape.input.c == kPatchChannels && shape.filters == kPatchChannels &&
      supports_patch(target, problem)) {
    return "patch_3x3";
  }
  if (problem.pass != ConvPass::kWeightGradient) {
    const bool is_forward = problem.pass == ConvPass::kForward || problem.pass == ConvPass::kLinear;
    if (!prefers_wgmma(target, is_forward ? shape.output() : shape.input)) return std::nullopt;
    return wgmma_id(TileKind::k128x128);
  }
  const int panels = shape.size * shape.size * divide_up(shape.input.c, kPanelChannels);
  const auto tiles = [&](TileKind tile) {
    return divide_up(shape.filters, tile_size(tile).rows) *
           divide_up(panels * kPanelChannels, tile_size(tile).columns);
  };
  const TileKind tile = std::ranges::min({TileKind::k256x128, TileKind::k128x256}, {}, tiles);
  const int64_t steps = tiles(tile) * divide_up(shape.output().pixels(), kGradientStepPixels);
  if (shape.filters <= kPanelChannels || panels == 1 || steps < 4 * target.multiprocessors)
    return std::nullopt;
  return wgmma_id(tile);
}

}  // namespace simclr::cuda
