// y = convolution(x, weights) and its channel sums, on tensor cores; conv/gather.cuh is the kernel.
#include "kernels/cuda/conv/gather.cuh"
#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/epilogue.cuh"

namespace simclr::cuda {

void enqueue_tiled(Queue& queue, const GatherPlan& plan, const ConvForward& op,
                   const Folding& folding) {
  with_instructions(queue.target(), [&](auto instructions) {
    using Instructions = decltype(instructions);
    using Epilogue = ForwardEpilogue<typename Instructions::Element>;
    const auto arguments = Epilogue::arguments(queue, op, folding, plan.parts());
    launch_gather<Instructions, Major::kK, Epilogue>(queue, plan, op.x, op.weights, arguments);
    Epilogue::finish(queue, op, arguments);
  });
}

}  // namespace simclr::cuda
