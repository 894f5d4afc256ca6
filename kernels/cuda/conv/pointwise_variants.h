// The persistent kernel for 1x1 filters at stride 1, conv/pointwise.cu, as listed variants.
#pragma once

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/conv/variants.h"

namespace simclr::cuda {

inline constexpr TileSize kPointwiseTile{128, 64};
inline constexpr int kPointwiseStages = 4;

// Shared memory holds the epilogue's staging, the stages, and then 4 KB of weights for each step.
SIMCLR_HOST_DEVICE constexpr BlockNeeds pointwise_block(int steps) {
  return {kTileThreads, (18 + 8 * kPointwiseStages + 4 * steps) * 1024, 3};
}

struct PointwisePlan {
  int pixels = 0;
  int source_channels = 0;
  int channels = 0;  // of the output
  int steps = 0;
  int column_tiles = 0;
  int parts = 0;  // the blocks for each column tile; they stride over the row tiles
};

void enqueue_pointwise(Queue& queue, const PointwisePlan& plan, const ConvForward& op,
                       const Folding& folding);
void enqueue_pointwise(Queue& queue, const PointwisePlan& plan, const ConvInputGradient& op);

bool supports_pointwise(const Target& target, const ConvProblem& problem);
PointwisePlan plan_pointwise(const Target& target, const ConvProblem& problem);
ConvPlan pointwise_plan(const Target& target, const ConvProblem& problem);

template <ConvPass kPass>
constexpr ConvVariant pointwise_variant() {
  static_assert(kPass != ConvPass::kWeightGradient);
  return {"persistent_1x1", kPass,
          [](const Target& target, const ConvShape& shape) {
            return supports_pointwise(target, {kPass, shape});
          },
          [](const Target& target, const ConvShape& shape, int /*splits*/) {
            return pointwise_plan(target, {kPass, shape});
          }};
}

}  // namespace simclr::cuda
