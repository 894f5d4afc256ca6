// Hopper's kernels, conv/wgmma.cu, as listed variants.
#pragma once

#include "kernels/cuda/conv/mma_variants.h"

namespace simclr::cuda {

void enqueue_wgmma(Queue& queue, const GatherPlan& plan, const ConvForward& op,
                   const Folding& folding);
void enqueue_wgmma(Queue& queue, const GatherPlan& plan, const ConvInputGradient& op);
void enqueue_wgmma(Queue& queue, const WeightGradientPlan& plan, const ConvWeightGradient& op);

constexpr std::string_view wgmma_id(TileKind tile) {
  if (tile == TileKind::k128x128) return "wgmma_128x128";
  return tile == TileKind::k256x128 ? "wgmma_256x128" : "wgmma_64x128";
}

template <ConvPass kPass, TileKind kTile>
constexpr ConvVariant wgmma_variant() {
  return {wgmma_id(kTile), kPass,
          [](const Target& target, const ConvShape& shape) {
            return target.has_wgmma && supports_tile(target, {kPass, shape}, kTile);
          },
          [](const Target& target, const ConvShape& shape, int splits) {
            return tiled_plan(target, {kPass, shape}, kTile, splits,
                              {enqueue_wgmma, enqueue_wgmma, enqueue_wgmma, wgmma_block(kTile)});
          },
          /*unconfirmed=*/true};
}

}  // namespace simclr::cuda
