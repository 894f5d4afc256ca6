// The variants that every supported GPU has: the mma.sync kernels, and the plain ones for fp32.
#pragma once

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/conv/variants.h"

namespace simclr::cuda {

// The kinds of channel sums that each epilogue may write.
inline constexpr int kForwardSums = 2;
inline constexpr int kInputGradientSums = 3;

// ---- conv/plain.cu ----

void enqueue_plain(Queue& queue, const Sweep& sweep, const ConvForward& op, const Folding& folding);
void enqueue_plain(Queue& queue, const Sweep& sweep, const ConvInputGradient& op);
void enqueue_plain(Queue& queue, int split_count, const ConvWeightGradient& op);

bool supports_plain(const Target& target, const ConvShape& shape);
ConvPlan plain_forward(const Target& target, const ConvShape& shape, int splits);
ConvPlan plain_input_gradient(const Target& target, const ConvShape& shape, int splits);
ConvPlan plain_weight_gradient(const Target& target, const ConvShape& shape, int splits);

// ---- conv/stem.cu ----

void enqueue_stem(Queue& queue, const StemPlan& plan, const ConvForward& op,
                  const Folding& folding);
void enqueue_stem(Queue& queue, const StemPlan& plan, const ConvWeightGradient& op);
void enqueue_stem(Queue& queue, const StemBackward& op);

bool supports_stem(const Target& target, const ConvShape& shape);
ConvPlan stem_forward(const Target& target, const ConvShape& shape, int splits);
ConvPlan stem_weight_gradient(const Target& target, const ConvShape& shape, int splits);

// ---- conv/window.cu ----

void enqueue_window(Queue& queue, const WindowPlan& plan, const ConvForward& op,
                    const Folding& folding);

bool supports_window(const Target& target, const ConvShape& shape);
ConvPlan window_forward(const Target& target, const ConvShape& shape, int splits);

// ---- conv/forward.cu, conv/input_gradient.cu and conv/weight_gradient.cu ----

void enqueue_tiled(Queue& queue, const GatherPlan& plan, const ConvForward& op,
                   const Folding& folding);
void enqueue_tiled(Queue& queue, const GatherPlan& plan, const ConvInputGradient& op);
void enqueue_tiled(Queue& queue, const WeightGradientPlan& plan, const ConvWeightGradient& op);

bool supports_tile(const Target& target, const ConvProblem& problem, TileKind tile);
ConvPlan tiled_plan(const Target& target, const ConvProblem& problem, TileKind tile, int splits);

constexpr std::string_view tiled_id(TileKind tile) {
  if (tile == TileKind::k128x128) return "mma_128x128";
  if (tile == TileKind::k256x64) return "mma_256x64";
  return tile == TileKind::k128x64 ? "mma_128x64" : "mma_64x128";
}

template <ConvPass kPass, TileKind kTile>
constexpr ConvVariant tiled_variant() {
  return {tiled_id(kTile), kPass,
          [](const Target& target, const ConvShape& shape) {
            return supports_tile(target, {kPass, shape}, kTile);
          },
          [](const Target& target, const ConvShape& shape, int splits) {
            return tiled_plan(target, {kPass, shape}, kTile, splits);
          }};
}

}  // namespace simclr::cuda
