// The patch kernels for 3x3 filters at stride 1, conv/patch.cu, as listed variants.
#pragma once

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/conv/variants.h"

namespace simclr::cuda {

inline constexpr int kPatchTileSide = 8;   // in output pixels
inline constexpr int kPatchChannels = 64;  // the most in the source, and a block's in the output

// Both fit the 100 KB of sm_86 and sm_89 as often as their registers allow.
inline constexpr BlockNeeds kPatchBlock{kTileThreads, 46 * 1024, 2};
inline constexpr BlockNeeds kPatchGradientBlock{2 * kTileThreads, 89 * 1024, 1};

// The source is what a block holds patches of: dy in the input gradient, and x otherwise.
struct PatchPlan {
  PixelGrid map;
  PixelGrid tiles;  // of one image
  int tile_count = 0;
  int source_channels = 0;
  int channels = 0;  // on the other side of the filter
  int channel_tiles = 0;
  int parts = 0;  // the blocks for each channel tile; they stride over the pixel tiles
};

void enqueue_patch(Queue& queue, const PatchPlan& plan, const ConvForward& op,
                   const Folding& folding);
void enqueue_patch(Queue& queue, const PatchPlan& plan, const ConvInputGradient& op);
void enqueue_patch(Queue& queue, const PatchPlan& plan, const ConvWeightGradient& op);

bool supports_patch(const Target& target, const ConvProblem& problem);
PatchPlan plan_patch(const Target& target, const ConvProblem& problem);
ConvPlan patch_plan(const Target& target, const ConvProblem& problem, int splits);

template <ConvPass kPass>
constexpr ConvVariant patch_variant() {
  return {"patch_3x3", kPass,
          [](const Target& target, const ConvShape& shape) {
            return supports_patch(target, {kPass, shape});
          },
          [](const Target& target, const ConvShape& shape, int splits) {
            return patch_plan(target, {kPass, shape}, splits);
          }};
}

}  // namespace simclr::cuda
