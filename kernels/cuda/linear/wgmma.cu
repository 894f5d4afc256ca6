// A linear layer and its input gradient on Hopper's wgmma; linear/tile.cuh has the product.
#include "kernels/cuda/linear/tile.cuh"
#include "kernels/cuda/mma/wgmma_mainloop.cuh"

namespace simclr::cuda {
namespace {

template <class Loop>
struct WgmmaPieces {
  using Mainloop = Loop;
  static constexpr int kCount = Mainloop::kDown * Mainloop::kAcross;
  static_assert(Mainloop::kSharedBytes >= Mainloop::kStagingBytes);

  static SIMCLR_DEVICE int row(int piece) {
    return Mainloop::first_warp_row(piece / Mainloop::kAcross);
  }
  static SIMCLR_DEVICE int column(int piece) {
    return piece % Mainloop::kAcross * EpilogueTile::kColumns;
  }
  static SIMCLR_DEVICE void write(const Mainloop& mainloop, const EpilogueTile& staging,
                                  int piece) {
    mainloop.write(staging, piece / Mainloop::kAcross, piece % Mainloop::kAcross);
  }
};

template <class Mainloop, class Epilogue>
__global__ void __launch_bounds__(Mainloop::kThreads, Mainloop::kResident)
    linear_wgmma_kernel(const __grid_constant__ LinearPlan plan,
                        const __grid_constant__ typename Epilogue::Arguments arguments) {
  if constexpr (ptx::kHasWgmma) {
    LinearTile<WgmmaPieces<Mainloop>, Epilogue>(plan, arguments).compute();
  } else {
    ptx::trap();
  }
}

template <template <class> class EpilogueOf, class Operation>
void launch_wgmma(const Queue& queue, const LinearPlan& plan, const Operation& op) {
  with_16_bit_element(queue.target().type, [&](auto element) {
    using Element = decltype(element);
    using Epilogue = EpilogueOf<Element>;
    const auto launch_tile = [&](auto kind) {
      using Mainloop =
          WgmmaMainloop<Element, decltype(kind)::value, Major::kK, Epilogue::kWeightMajor>;
      launch<linear_wgmma_kernel<Mainloop, Epilogue>>(
          queue, {dim3(plan.blocks), Mainloop::kThreads, Mainloop::kSharedBytes}, plan,
          Epilogue::arguments(op));
    };
    if (plan.tile == TileKind::k128x128) return launch_tile(TileConstant<TileKind::k128x128>{});
    if (plan.tile == TileKind::k256x128) return launch_tile(TileConstant<TileKind::k256x128>{});
    throw std::logic_error("no wgmma linear kernel has the planned tile");
  });
}

}  // namespace

void enqueue_wgmma(Queue& queue, const LinearPlan& plan, const Linear& op) {
  launch_wgmma<LinearEpilogue>(queue, plan, op);
}

void enqueue_wgmma(Queue& queue, const LinearPlan& plan, const LinearInputGradient& op) {
  launch_wgmma<LinearGradientEpilogue>(queue, plan, op);
}

}  // namespace simclr::cuda
