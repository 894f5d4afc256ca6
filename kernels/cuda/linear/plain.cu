// A linear layer and its input gradient in fp32, each as a sweep over its output. They are there to
// compare with, and make no attempt at speed.
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/linear/variants.h"
#include "kernels/cuda/sweep.cuh"

namespace simclr::cuda {
namespace {

template <class Epilogue>
__global__ void __launch_bounds__(kSweepThreads, 2)
    linear_plain_kernel(const Sweep sweep, int depth,
                        const __grid_constant__ typename Epilogue::Arguments arguments) {
  const SweepThread thread(sweep);
  const Epilogue epilogue(arguments, thread.channel);
  for (int row = thread.first; row < thread.end; row += thread.stride) {
    Group sums = {};
#pragma unroll 1
    for (int k = 0; k < depth; k += kGroup) {
      const Group source = load_group(arguments.source + (int64_t{row} * depth + k));
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        constexpr bool kIsKMajor = Epilogue::kWeightMajor == Major::kK;
        const Group weights =
            load_group(arguments.weights + (kIsKMajor ? int64_t{thread.channel + i} * depth + k
                                                      : thread.offset(k + i)));
#pragma unroll
        for (int j = 0; j < kGroup; ++j) {
          sums[kIsKMajor ? i : j] += source[kIsKMajor ? j : i] * weights[j];
        }
      }
    }
    epilogue.store(thread.offset(row), sums, epilogue.fetch(row, thread.offset(row)));
  }
}

template <class Epilogue, class Operation>
void launch_plain(const Queue& queue, const LinearPlan& plan, const Operation& op) {
  const Sweep sweep = plan_sweep(queue.target(), {plan.rows, 1, 1, plan.columns});
  launch<linear_plain_kernel<Epilogue>>(queue, sweep_launch(sweep), sweep, plan.depth,
                                        Epilogue::arguments(op));
}

}  // namespace

void enqueue_plain(Queue& queue, const LinearPlan& plan, const Linear& op) {
  launch_plain<LinearEpilogue<float>>(queue, plan, op);
}

void enqueue_plain(Queue& queue, const LinearPlan& plan, const LinearInputGradient& op) {
  launch_plain<LinearGradientEpilogue<float>>(queue, plan, op);
}

}  // namespace simclr::cuda
