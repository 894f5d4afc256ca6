// Hopper's kernels as listed variants, and which variants are the defaults on Hopper.
#pragma once

#include <optional>

#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/hopper/plan.h"

namespace simclr::cuda {

void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const ConvForward& op,
                   const Folding& folding);
void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const ConvInputGradient& op);
void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const Linear& op);
void enqueue_wgmma(Queue& queue, const WgmmaGatherPlan& plan, const LinearInputGradient& op);
// Unless `bias_gradient` is empty, it gets the column sums of dy.
void enqueue_wgmma(Queue& queue, const WgmmaGradientPlan& plan, const ConvWeightGradient& op,
                   std::span<float> bias_gradient = {});

bool supports_wgmma(const Target& target, const ConvShape& shape);
ConvPlan wgmma_gather_plan(const Target& target, const ConvProblem& problem);
ConvPlan wgmma_gradient_plan(const Target& target, const ConvShape& shape, TileKind tile,
                             int splits);

constexpr std::string_view wgmma_id(TileKind tile) {
  if (tile == TileKind::k128x128) return "wgmma_128x128";
  return tile == TileKind::k256x128 ? "wgmma_256x128" : "wgmma_128x256";
}

template <ConvPass kPass>
constexpr ConvVariant wgmma_gather_variant() {
  return {wgmma_id(TileKind::k128x128), kPass, supports_wgmma,
          [](const Target& target, const ConvShape& shape, int /*splits*/) {
            return wgmma_gather_plan(target, {kPass, shape});
          }};
}

template <TileKind kTile>
constexpr ConvVariant wgmma_gradient_variant() {
  return {wgmma_id(kTile), ConvPass::kWeightGradient, supports_wgmma,
          [](const Target& target, const ConvShape& shape, int splits) {
            return wgmma_gradient_plan(target, shape, kTile, splits);
          }};
}

// Whether a result of this shape fills enough of wgmma's tiles for them to be the faster.
bool prefers_wgmma(const Target& target, Shape out);

// The variant that is fastest on an H100, or nothing where the other GPUs' default is.
std::optional<std::string_view> hopper_default(const Target& target, const ConvProblem& problem);

}  // namespace simclr::cuda
