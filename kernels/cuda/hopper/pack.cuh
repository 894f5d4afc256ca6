// Copies a product's weights into scratch memory, in the order in which hopper/gather.cuh reads.
#pragma once

#include "kernels/cuda/fused/affine.cuh"
#include "kernels/cuda/hopper/plan.h"
#include "kernels/cuda/queue.h"

namespace simclr::cuda {

// Weights are [filter][tap][input channel]. An input gradient sums over the filters, and so reads
// them transposed.
struct GatherWeights {
  const void* matrices[2] = {};  // of each term
  bool transposed = false;
  TermAffines affines;  // only a fused product has them
};

struct PackedWeights {
  // [tile of channels][term][tap][panel], each as it will lie in shared memory.
  std::byte* steps;
  // Null, or [term][scale, shift][channel]: what to do to the sums after each term.
  float* affine;
};

// Leaves the start of scratch memory to the parts of the channel sums.
PackedWeights pack_weights(Queue& queue, const WgmmaGatherPlan& plan, const GatherWeights& weights);

}  // namespace simclr::cuda
