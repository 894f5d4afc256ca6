// The kernels of a linear layer and of its input gradient, as listed variants. They have the ids of
// the convolution kernels whose main loops they share.
#pragma once

#include "kernels/cuda/conv/mma_variants.h"

namespace simclr::cuda {

// A product of rows x depth and depth x columns. The plain kernels use only those three.
struct LinearPlan {
  int rows = 0;
  int columns = 0;
  int depth = 0;
  TileKind tile = TileKind::k128x64;
  int column_tiles = 0;
  int blocks = 0;
};

void enqueue_plain(Queue& queue, const LinearPlan& plan, const Linear& op);
void enqueue_plain(Queue& queue, const LinearPlan& plan, const LinearInputGradient& op);
void enqueue_mma(Queue& queue, const LinearPlan& plan, const Linear& op);
void enqueue_mma(Queue& queue, const LinearPlan& plan, const LinearInputGradient& op);

struct LinearKernels {
  void (*forward)(Queue&, const LinearPlan&, const Linear&);
  void (*input_gradient)(Queue&, const LinearPlan&, const LinearInputGradient&);
};

ConvPlan linear_plan(const ConvProblem& problem, TileKind tile, const LinearKernels& kernels);

// The mma.sync tile that is estimated to be fastest.
TileKind default_linear_tile(const Target& target, const ConvProblem& problem);

template <ConvPass kPass>
constexpr ConvVariant plain_linear_variant() {
  return {"plain", kPass, supports_plain,
          [](const Target& /*target*/, const ConvShape& shape, int /*splits*/) {
            return linear_plan({kPass, shape}, {}, {enqueue_plain, enqueue_plain});
          }};
}

template <ConvPass kPass, TileKind kTile>
constexpr ConvVariant mma_linear_variant() {
  return {
      tiled_id(kTile), kPass,
      [](const Target& target, const ConvShape& /*shape*/) { return target.type != DType::kF32; },
      [](const Target& /*target*/, const ConvShape& shape, int /*splits*/) {
        return linear_plan({kPass, shape}, kTile, {enqueue_mma, enqueue_mma});
      }};
}

}  // namespace simclr::cuda
