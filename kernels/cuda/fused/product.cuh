// The kernel behind the fused output and the fused input gradient, which are both the sum of one
// or two 1x1 convolutions:
//
//   out[pixel][channel] = sum over terms of (source[pixel] . matrix[channel]) * scale + shift
//
// with a scale and a shift for each term and channel (fused/affine.cuh). An epilogue of
// epilogue.cuh's kind gets the result. In fp32 the kernel is a plain sweep. On Hopper, wide
// products run on hopper/gather.cuh instead.
#pragma once

#include <algorithm>

#include "kernels/cuda/fused/affine.cuh"
#include "kernels/cuda/fused/plan.h"
#include "kernels/cuda/mma/mainloop.cuh"
#include "kernels/cuda/sweep.cuh"

namespace simclr::cuda {

struct ProductTerm {
  PixelRows rows;
  const void* source = nullptr;
  const void* matrix = nullptr;  // [channel of the result][channel of the source]
};

struct Product {
  ProductPlan plan;
  int term_count = 0;
  ProductTerm terms[2];
  TermAffines affines;
};

template <class Mainloop>
class TermLoader {
  using Element = typename Mainloop::Instructions::Element;
  using TileA = typename Mainloop::TileA;
  using TileB = typename Mainloop::TileB;

 public:
  SIMCLR_DEVICE TermLoader(const ProductPlan& plan, const ProductTerm& term, int first_pixel,
                           int first_channel)
      : source_(static_cast<const Element*>(term.source)),
        matrix_(static_cast<const Element*>(term.matrix)),
        size_k_(term.rows.channels()),
        first_channel_(first_channel),
        channels_(plan.channels),
        k_(TileA::own_chunk() * kGroup) {
#pragma unroll
    for (int pass = 0; pass < TileA::kPasses; ++pass) {
      const int pixel = first_pixel + TileA::own_row(pass);
      pixels_[pass] = pixel < plan.pixels ? term.rows.pixel(pixel) : -1;
    }
  }

  SIMCLR_DEVICE int steps() const { return divide_up(size_k_, kTileK); }

  SIMCLR_DEVICE Source a(int pass) const {
    return {source_ + (int64_t{pixels_[pass]} * size_k_ + k_), pixels_[pass] >= 0 && k_ < size_k_};
  }
  SIMCLR_DEVICE Source b(int pass) const {
    const int channel = first_channel_ + TileB::own_row(pass);
    return {matrix_ + (channel * size_k_ + k_), channel < channels_ && k_ < size_k_};
  }
  SIMCLR_DEVICE void advance() { k_ += kTileK; }

 private:
  const Element* source_;
  const Element* matrix_;
  int size_k_;
  int first_channel_;
  int channels_;
  int k_;
  int pixels_[TileA::kPasses];  // in the source, or -1 past the end
};

// A lane works out the numbers of two of its warp's 64 columns, and the lanes then exchange them.
template <class Mainloop>
SIMCLR_DEVICE void rescale(Mainloop& mainloop, const float2 (&affine)[2]) {
#pragma unroll
  for (int group = 0; group < EpilogueTile::kColumns / kGroup; ++group) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int owner = group * 4 + lane_index() % 4;
      const float scale = __shfl_sync(kAllLanes, affine[i].x, owner);
      const float shift = __shfl_sync(kAllLanes, affine[i].y, owner);
#pragma unroll
      for (int down = 0; down < Mainloop::kDown; ++down) {
        float(&values)[4] = mainloop.sums[down][group / 2].values[group % 2];
        values[i] = values[i] * scale + shift;
        values[i + 2] = values[i + 2] * scale + shift;
      }
    }
  }
}

// The second term's rows and the epilogue's operands travel while the first term is multiplied.
template <class Mainloop, class Epilogue>
SIMCLR_DEVICE void prefetch_product(const Product& product, int first_pixel, int first_channel,
                                    const typename Epilogue::Arguments& arguments) {
  using Element = typename Mainloop::Instructions::Element;
  constexpr int kLine = 128 / sizeof(Element);
  static_assert(Mainloop::kRows == kTileThreads && EpilogueTile::kColumns == kLine);
  const int pixel = first_pixel + thread_index();
  if (pixel >= product.plan.pixels) return;
  const int channels = product.plan.channels;
  const int end = min(channels, first_channel + Mainloop::kColumns);
#pragma unroll 1
  for (int channel = first_channel; channel < end; channel += kLine)
    Epilogue::prefetch(arguments, pixel, int64_t{pixel} * channels + channel);
  if (product.term_count == 1 || first_channel != 0) return;
  const ProductTerm& second = product.terms[1];
#pragma unroll 1
  for (int k = 0; k < second.rows.channels(); k += kLine)
    ptx::prefetch_to_l2(static_cast<const Element*>(second.source) + second.rows.offset(pixel) + k);
}

template <class Mainloop, class Epilogue>
SIMCLR_DEVICE void store_product(const Mainloop& mainloop, const ProductPlan& plan, int part,
                                 int first_channel, const typename Epilogue::Arguments& arguments) {
  const int column = Mainloop::first_warp_column() / kGroup + EpilogueTile::own_group();
  const int channel = first_channel + column * kGroup;
  const int end = channel < plan.channels ? plan.pixels : 0;
  Epilogue epilogue(arguments, channel < plan.channels ? channel : 0);
  const EpilogueTile staging(0);
#pragma unroll
  for (int down = 0; down < Mainloop::kDown; ++down) {
    const int first = part * Mainloop::kRows + Mainloop::first_warp_row() + down * kFragmentSide;
    const auto pixel = [&](int pass) { return first + EpilogueTile::own_row(pass); };
    const auto offset = [&](int pass) { return int64_t{pixel(pass)} * plan.channels + channel; };
    typename Epilogue::Fetched fetched[EpilogueTile::kPasses] = {};
    staging.write(mainloop.sums[down]);
#pragma unroll
    for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
      if (pixel(pass) < end) fetched[pass] = epilogue.fetch(pixel(pass), offset(pass));
    }
#pragma unroll
    for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
      if (pixel(pass) < end) epilogue.store(offset(pass), staging.read(pass), fetched[pass]);
    }
  }
  if constexpr (Epilogue::kKinds > 0) {
    const SumTable table{column, Mainloop::kColumns / kGroup,
                         Mainloop::warp_down() * 4 + EpilogueTile::own_row(0),
                         Mainloop::kWarpsDown * 4, first_channel / kGroup};
    store_channel_part(epilogue.sums, table, EpilogueTile::kBlockBytes, arguments.parts, part);
  }
}

// Blocks run through the column tiles first, so that those which read the same pixels are in
// flight together.
template <class Mainloop, class Epilogue>
__global__ void __launch_bounds__(kTileThreads, Mainloop::kResident)
    fused_product_kernel(const __grid_constant__ Product product,
                         const __grid_constant__ typename Epilogue::Arguments arguments) {
  if constexpr (Mainloop::Instructions::kCompiled) {
    const ProductPlan& plan = product.plan;
    const int part = static_cast<int>(blockIdx.x / plan.column_tiles);
    const int first_channel = static_cast<int>(blockIdx.x % plan.column_tiles) * Mainloop::kColumns;
    prefetch_product<Mainloop, Epilogue>(product, part * Mainloop::kRows, first_channel, arguments);
    Mainloop mainloop;
#pragma unroll 1
    for (int term = 0; term < product.term_count; ++term) {
      const int channel =
          min(first_channel + Mainloop::first_warp_column() + 2 * lane_index(), plan.channels - 2);
      const float2 affine[] = {product.affines.after(term, channel),
                               product.affines.after(term, channel + 1)};
      TermLoader<Mainloop> loader(plan, product.terms[term], part * Mainloop::kRows, first_channel);
      mainloop.run(loader, loader.steps());
      rescale(mainloop, affine);
    }
    store_product<Mainloop, Epilogue>(mainloop, plan, part, first_channel, arguments);
  } else {
    ptx::trap();
  }
}

template <class Epilogue>
__global__ void __launch_bounds__(kSweepThreads)
    fused_plain_product_kernel(const __grid_constant__ Product product,
                               const __grid_constant__ typename Epilogue::Arguments arguments) {
  const SweepThread thread(product.plan.sweep);
  Epilogue epilogue(arguments, thread.channel);
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    Group out = {};
#pragma unroll 1
    for (int index = 0; index < product.term_count; ++index) {
      const ProductTerm& term = product.terms[index];
      const int size_k = term.rows.channels();
      const float* source = static_cast<const float*>(term.source) + term.rows.offset(pixel);
      const float* matrix = static_cast<const float*>(term.matrix) + thread.channel * size_k;
      Group sums = {};
#pragma unroll 1
      for (int k = 0; k < size_k; k += 4) {
        const float4 in = load_four(source + k);
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          const float4 weight = load_four(matrix + i * size_k + k);
          sums[i] += in.x * weight.x + in.y * weight.y + in.z * weight.z + in.w * weight.w;
        }
      }
      const Group scales = load_group(product.affines.scales[index] + thread.channel);
      const float* shift = product.affines.shifts[index];
      const Group shifts = shift != nullptr ? load_group(shift + thread.channel) : Group{};
#pragma unroll
      for (int i = 0; i < kGroup; ++i) out[i] += sums[i] * scales[i] + shifts[i];
    }
    epilogue.store(thread.offset(pixel), out, epilogue.fetch(pixel, thread.offset(pixel)));
  }
  if constexpr (Epilogue::kKinds > 0) thread.store_sums(epilogue.sums, arguments.parts);
}

template <template <class> class EpilogueOf, class Element>
void launch_product(const Queue& queue, const Product& product,
                    const typename EpilogueOf<Element>::Arguments& arguments) {
  using Epilogue = EpilogueOf<Element>;
  const ProductPlan& plan = product.plan;
  if constexpr (std::is_same_v<Element, float>) {
    launch<fused_plain_product_kernel<Epilogue>>(queue, sweep_launch(plan.sweep, Epilogue::kKinds),
                                                 product, arguments);
  } else {
    const auto launch_tile = [&](auto instructions, auto kind) {
      using Mainloop =
          GemmMainloop<decltype(instructions), decltype(kind)::value, Major::kK, Major::kK>;
      const int shared_bytes =
          std::max(+Mainloop::kSharedBytes,
                   EpilogueTile::kBlockBytes + sum_table_bytes(Epilogue::kKinds, kTileThreads));
      launch<fused_product_kernel<Mainloop, Epilogue>>(
          queue, {dim3(plan.parts * plan.column_tiles), kTileThreads, shared_bytes}, product,
          arguments);
    };
    with_instructions(queue.target(), [&](auto instructions) {
      if constexpr (std::is_same_v<typename decltype(instructions)::Element, Element>) {
        if (plan.tile == TileKind::k128x128)
          return launch_tile(instructions, TileConstant<TileKind::k128x128>{});
        launch_tile(instructions, TileConstant<TileKind::k128x64>{});
      } else {
        throw std::invalid_argument("activations must have the back end's type");
      }
    });
  }
}

}  // namespace simclr::cuda
