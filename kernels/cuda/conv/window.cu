// The forward convolution of few channels on tensor cores, as for views of 5 to 32 of them.
//
// The K of the product runs straight through a filter's window, as the weights do: size rows, each
// of size * channels values that are neighbours in the input. A step of 32 may span several taps,
// so 8 channels fill it as well as 32 do, and a filter may have any number of taps. The tiles and
// the epilogue are those of conv/gather.cuh.
#include "kernels/cuda/conv/gather.cuh"
#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/epilogue.cuh"

namespace simclr::cuda {
namespace {

template <class Mainloop>
class WindowLoader {
  using Element = typename Mainloop::Instructions::Element;
  using TileA = typename Mainloop::TileA;
  using TileB = typename Mainloop::TileB;

 public:
  SIMCLR_DEVICE WindowLoader(const WindowPlan& plan, const GatherTile<Mainloop>& tile,
                             const Element* x, const Element* weights)
      : plan_(plan), x_(x), weights_(weights), first_filter_(tile.first_channel) {
    const GatherPlan& gather = plan.gather;
#pragma unroll
    for (int pass = 0; pass < TileA::kPasses; ++pass) {
      const Pixel at = tile.pixel(TileA::own_row(pass));
      const int top = at.row * gather.source_stride - plan.size / 2;
      const int left = at.column * gather.source_stride - plan.size / 2;
      const bool exists = at.image < gather.images;
      corners_[pass] = exists ? gather.source.index(at.image, top, left) : 0;
      inside_[pass] = exists ? taps_inside(top, gather.source.height()) |
                                   taps_inside(left, gather.source.width()) << kColumnBits
                             : 0;
    }
  }

  SIMCLR_DEVICE Source a(int pass) const {
    const int row = plan_.row_length.quotient(k_);
    const int within = k_ - row * plan_.row_length.value();
    const uint32_t wanted = 1U << row | 1U << (kColumnBits + plan_.channels.quotient(within));
    const int pixel = corners_[pass] + row * plan_.gather.source.width();
    return {x_ + (int64_t{pixel} * plan_.channels.value() + within),
            (inside_[pass] & wanted) == wanted};
  }

  SIMCLR_DEVICE Source b(int pass) const {
    const int filter = first_filter_ + TileB::own_row(pass);
    return {weights_ + (filter * plan_.length() + k_),
            filter < plan_.gather.channels && k_ < plan_.length()};
  }

  SIMCLR_DEVICE void advance() { k_ += kTileK; }

 private:
  static_assert(TileA::kChunks == TileB::kChunks);
  static constexpr int kColumnBits = 16;

  // A bit for each tap along one axis that is not padding. The centre never is.
  SIMCLR_DEVICE uint32_t taps_inside(int first, int extent) const {
    return (1U << min(plan_.size, extent - first)) - (1U << -min(first, 0));
  }

  const WindowPlan& plan_;
  const Element* x_;
  const Element* weights_;
  int first_filter_;
  int corners_[TileA::kPasses];  // the pixel under a window's first tap, which may be padding
  uint32_t inside_[TileA::kPasses];
  int k_ = TileA::own_chunk() * kGroup;  // of this thread's chunk
};

template <class Mainloop, class Epilogue, class Element>
__global__ void __launch_bounds__(kTileThreads, Mainloop::kResident)
    conv_window_kernel(const __grid_constant__ WindowPlan plan, const Element* x,
                       const Element* weights,
                       const __grid_constant__ typename Epilogue::Arguments arguments) {
  if constexpr (Mainloop::Instructions::kCompiled) {
    const GatherTile<Mainloop> tile(plan.gather);
    WindowLoader<Mainloop> loader(plan, tile, x, weights);
    Mainloop mainloop;
    mainloop.run(loader, divide_up(plan.length(), kTileK));
    store_gathered<Mainloop, Epilogue>(mainloop, tile, arguments);
  } else {
    ptx::trap();
  }
}

}  // namespace

void enqueue_window(Queue& queue, const WindowPlan& plan, const ConvForward& op,
                    const Folding& folding) {
  with_instructions(queue.target(), [&](auto instructions) {
    using Element = typename decltype(instructions)::Element;
    using Epilogue = ForwardEpilogue<Element>;
    using Mainloop = GemmMainloop<decltype(instructions), kWindowTile, Major::kK, Major::kK>;
    const auto arguments = Epilogue::arguments(queue, op, folding, plan.gather.parts());
    launch<conv_window_kernel<Mainloop, Epilogue, Element>>(
        queue, gather_launch<Mainloop, Epilogue>(plan.gather), plan, op.x.as<const Element>(),
        op.weights.as<const Element>(), arguments);
    Epilogue::finish(queue, op, arguments);
  });
}

}  // namespace simclr::cuda
