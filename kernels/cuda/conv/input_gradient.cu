// dx = relu_backward(transposed convolution of dy + skip) and batch norm's sums, on tensor cores;
// conv/gather.cuh is the kernel.
#include "kernels/cuda/conv/gather.cuh"
#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/epilogue.cuh"

namespace simclr::cuda {

void enqueue_tiled(Queue& queue, const GatherPlan& plan, const ConvInputGradient& op) {
  with_instructions(queue.target(), [&](auto instructions) {
    using Instructions = decltype(instructions);
    using Epilogue = ReluBackwardEpilogue<typename Instructions::Element>;
    const auto arguments =
        Epilogue::arguments(queue, op.dx, op.skip, op.relu_backward, plan.parts());
    launch_gather<Instructions, Major::kMN, Epilogue>(queue, plan, op.dy, op.weights, arguments);
    Epilogue::finish(queue, op.relu_backward, arguments);
  });
}

}  // namespace simclr::cuda
