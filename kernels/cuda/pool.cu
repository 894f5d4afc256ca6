// The stem's max pool, fused with its norm and ReLU, and the global average pool.
//
// All four are sweeps (plan.h) over their output. The max pool's backward pass gathers from the at
// most four windows that hold a pixel, so no two threads add to one place. It is for
// fp32; conv/pooled_gradient.cuh does the same within the stem's weight gradient.
#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/taps.cuh"

namespace simclr::cuda {
namespace {

PixelGrid grid_of(Shape shape) { return {shape.h, shape.w}; }

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    max_pool_kernel(const Sweep sweep, const PixelGrid input, const PixelGrid output,
                    const Element* y, const float* statistics, Element* out, uint8_t* taps,
                    Element* winners, uint8_t* mask) {
  const SweepThread thread(sweep);
  const Group scale = thread.constants(statistics, kScale);
  const Group shift = thread.constants(statistics, kShift);
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    const Pixel at = output.pixel(pixel);
    Packed<Element> window[kPoolWindow * kPoolWindow] = {};
    uint32_t inside = 0;
#pragma unroll
    for (int tap = 0; tap < kPoolWindow * kPoolWindow; ++tap) {
      const int row = 2 * at.row - 1 + tap / kPoolWindow;
      const int column = 2 * at.column - 1 + tap % kPoolWindow;
      if (!input.contains(row, column)) continue;
      window[tap] = fetch_group(y + thread.offset(input.index(at.image, row, column)));
      inside |= 1U << tap;
    }
    Group best = {};
    Group winner = {};
    uint32_t best_tap[kGroup] = {kNoTap, kNoTap, kNoTap, kNoTap, kNoTap, kNoTap, kNoTap, kNoTap};
#pragma unroll
    for (int tap = 0; tap < kPoolWindow * kPoolWindow; ++tap) {
      if ((inside >> tap & 1) == 0) continue;
      const Group values = window[tap].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const float value = values[i] * scale[i] + shift[i];
        if (value > best[i]) {
          best_tap[i] = tap;
          winner[i] = values[i];
        }
        if (value > best[i] || std::isnan(value)) best[i] = value;
      }
    }
    store_group(out + thread.offset(pixel), best);
    if (taps == nullptr) continue;
    Taps chosen = {};
    uint32_t positive = 0;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      chosen.words[i / 4] |= best_tap[i] << i % 4 * 8;
      positive |= best[i] > 0.0F ? 1U << i : 0;
    }
    *reinterpret_cast<Taps*>(taps + thread.offset(pixel)) = chosen;
    store_group(winners + thread.offset(pixel), winner);
    mask[thread.offset(pixel) >> 3] = static_cast<uint8_t>(positive);
  }
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    max_pool_backward_kernel(const Sweep sweep, const PixelGrid input, const PixelGrid output,
                             const Element* out_gradient, const uint8_t* taps, const Element* y,
                             const BackwardCoefficients coefficients, Element* dy) {
  const SweepThread thread(sweep);
  const BackwardGroup norm = coefficients.of(thread);
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    const Pixel at = input.pixel(pixel);
    Group g = {};
#pragma unroll
    for (int window = 0; window < 4; ++window) {
      const int row = at.row / 2 + window / 2;
      const int column = at.column / 2 + window % 2;
      const int tap_row = at.row + 1 - 2 * row;
      const int tap_column = at.column + 1 - 2 * column;
      if (tap_row < 0 || tap_column < 0 || !output.contains(row, column)) continue;
      const int64_t offset = thread.offset(output.index(at.image, row, column));
      const Taps chosen = *reinterpret_cast<const Taps*>(taps + offset);
      chosen.route(load_group(out_gradient + offset), kPoolWindow * tap_row + tap_column, g);
    }
    store_group(dy + thread.offset(pixel), norm.dy(g, load_group(y + thread.offset(pixel))));
  }
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    average_pool_kernel(const Sweep sweep, int area, const Element* x, Element* out) {
  const SweepThread thread(sweep);
  const float share = 1.0F / static_cast<float>(area);
  for (int image = thread.first; image < thread.end; image += thread.stride) {
    Group sum = {};
#pragma unroll 4
    for (int position = 0; position < area; ++position) {
      const Group values = load_group(x + thread.offset(image * area + position));
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sum[i] += values[i];
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) sum[i] *= share;
    store_group(out + thread.offset(image), sum);
  }
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads) average_pool_backward_kernel(
    const Sweep sweep, const FastDivmod area, const Element* out_gradient,
    const typename ReluBackwardEpilogue<Element>::Arguments arguments) {
  const SweepThread thread(sweep);
  ReluBackwardEpilogue<Element> epilogue(arguments, thread.channel);
  const float share = 1.0F / static_cast<float>(area.value());
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    const auto fetched = epilogue.fetch(pixel, thread.offset(pixel));
    Group gradient = load_group(out_gradient + thread.offset(area.quotient(pixel)));
#pragma unroll
    for (int i = 0; i < kGroup; ++i) gradient[i] *= share;
    epilogue.store(thread.offset(pixel), gradient, fetched);
  }
  thread.store_sums(epilogue.sums, arguments.parts);
}

}  // namespace

void enqueue(Queue& queue, const MaxPool& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.out.shape);
  with_element(op.out.type, [&](auto element) {
    using Element = decltype(element);
    launch<max_pool_kernel<Element>>(
        queue, sweep_launch(sweep), sweep, grid_of(op.input.y.shape), grid_of(op.out.shape),
        op.input.y.as<const Element>(), op.input.statistics.data(), op.out.as<Element>(),
        data_or_null(op.taps), op.winners.as<Element>(), op.mask.data());
  });
}

void enqueue(Queue& queue, const StemBackward& op) {
  if (supports_stem(queue.target(), op.shape)) return enqueue_stem(queue, op);
  const NormBackward& norm = op.norm;
  const Sweep sweep = plan_sweep(queue.target(), norm.dy.shape);
  with_element(norm.dy.type, [&](auto element) {
    using Element = decltype(element);
    launch<max_pool_backward_kernel<Element>>(
        queue, BackwardCoefficients::launch_of(sweep), sweep, grid_of(norm.dy.shape),
        grid_of(norm.gradient.shape), norm.gradient.as<const Element>(), op.taps.data(),
        norm.input.y.as<const Element>(), BackwardCoefficients(norm), norm.dy.as<Element>());
  });
  enqueue(queue, op.from_stored_dy());
}

void enqueue(Queue& queue, const AveragePool& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.out.shape);
  with_element(op.out.type, [&](auto element) {
    using Element = decltype(element);
    launch<average_pool_kernel<Element>>(queue, sweep_launch(sweep), sweep,
                                         op.x.shape.h * op.x.shape.w, op.x.as<const Element>(),
                                         op.out.as<Element>());
  });
}

void enqueue(Queue& queue, const AveragePoolBackward& op) {
  const Sweep sweep = plan_sweep(queue.target(), op.dx.shape);
  with_element(op.dx.type, [&](auto element) {
    using Element = decltype(element);
    const auto arguments = ReluBackwardEpilogue<Element>::arguments(
        queue, op.dx, {}, op.relu_backward, sweep.blocks_down);
    launch<average_pool_backward_kernel<Element>>(queue, sweep_launch(sweep, arguments.parts.kinds),
                                                  sweep, FastDivmod(op.dx.shape.h * op.dx.shape.w),
                                                  op.out_gradient.as<const Element>(), arguments);
    ReluBackwardEpilogue<Element>::finish(queue, op.relu_backward, arguments);
  });
}

}  // namespace simclr::cuda
