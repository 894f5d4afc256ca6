// A linear layer and its input gradient on the mma.sync main loop; linear/tile.cuh has the product.
#include "kernels/cuda/linear/tile.cuh"

namespace simclr::cuda {
namespace {

template <class Mainloop, class Epilogue>
__global__ void __launch_bounds__(kTileThreads, Mainloop::kResident)
    linear_mma_kernel(const __grid_constant__ LinearPlan plan,
                      const __grid_constant__ typename Epilogue::Arguments arguments) {
  if constexpr (Mainloop::Instructions::kCompiled) {
    LinearTile<Mainloop, Epilogue>(plan, arguments).compute();
  } else {
    ptx::trap();
  }
}

template <template <class> class EpilogueOf, class Operation>
void launch_mma(const Queue& queue, const LinearPlan& plan, const Operation& op) {
  with_instructions(queue.target(), [&](auto instructions) {
    using Instructions = decltype(instructions);
    using Epilogue = EpilogueOf<typename Instructions::Element>;
    const auto launch_tile = [&](auto kind) {
      using Mainloop =
          GemmMainloop<Instructions, decltype(kind)::value, Major::kK, Epilogue::kWeightMajor>;
      launch<linear_mma_kernel<Mainloop, Epilogue>>(
          queue, {dim3(plan.blocks), kTileThreads, Mainloop::kSharedBytes}, plan,
          Epilogue::arguments(op));
    };
    if (plan.tile == TileKind::k128x128) return launch_tile(TileConstant<TileKind::k128x128>{});
    if (plan.tile == TileKind::k128x64) return launch_tile(TileConstant<TileKind::k128x64>{});
    throw std::logic_error("no linear kernel has the planned tile");
  });
}

}  // namespace

void enqueue_mma(Queue& queue, const LinearPlan& plan, const Linear& op) {
  launch_mma<LinearEpilogue>(queue, plan, op);
}

void enqueue_mma(Queue& queue, const LinearPlan& plan, const LinearInputGradient& op) {
  launch_mma<LinearGradientEpilogue>(queue, plan, op);
}

}  // namespace simclr::cuda
