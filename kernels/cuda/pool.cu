// The stem's max pool, fused with its norm and ReLU, and the global average pool.
//
// All four are sweeps (plan.h) over their output. The max pool's backward pass gathers from the at
// most four windows that hold a pixel, so no two threads add to one place.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/sweep.cuh"

namespace simclr::cuda {
namespace {

constexpr int kWindow = 3;

// A byte for each channel of a group.
struct alignas(8) Taps {
  uint32_t words[2];

  SIMCLR_DEVICE uint32_t at(int i) const { return words[i / 4] >> i % 4 * 8 & 0xFF; }
};

PixelGrid grid_of(Shape shape) { return {shape.h, shape.w}; }

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    max_pool_kernel(const Sweep sweep, const PixelGrid input, const PixelGrid output,
                    const Element* y, const float* statistics, Element* out, uint8_t* taps) {
  const SweepThread thread(sweep);
  const Group scale = thread.constants(statistics, kScale);
  const Group shift = thread.constants(statistics, kShift);
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    const Pixel at = output.pixel(pixel);
    Packed<Element> window[kWindow * kWindow] = {};
    uint32_t inside = 0;
#pragma unroll
    for (int tap = 0; tap < kWindow * kWindow; ++tap) {
      const int row = 2 * at.row - 1 + tap / kWindow;
      const int column = 2 * at.column - 1 + tap % kWindow;
      if (!input.contains(row, column)) continue;
      window[tap] = fetch_group(y + thread.offset(input.index(at.image, row, column)));
      inside |= 1U << tap;
    }
    Group best = {};
    uint32_t best_tap[kGroup] = {kNoTap, kNoTap, kNoTap, kNoTap, kNoTap, kNoTap, kNoTap, kNoTap};
#pragma unroll
    for (int tap = 0; tap < kWindow * kWindow; ++tap) {
      if ((inside >> tap & 1) == 0) continue;
      const Group values = window[tap].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const float value = values[i] * scale[i] + shift[i];
        if (value > best[i]) best_tap[i] = tap;
        if (value > best[i] || std::isnan(value)) best[i] = value;
      }
    }
    Taps packed = {};
#pragma unroll
    for (int i = 0; i < kGroup; ++i) packed.words[i / 4] |= best_tap[i] << i % 4 * 8;
    store_group(out + thread.offset(pixel), best);
    *reinterpret_cast<Taps*>(taps + thread.offset(pixel)) = packed;
  }
}

template <class Element>
__global__ void __launch_bounds__(kSweepThreads)
    max_pool_backward_kernel(const Sweep sweep, const PixelGrid input, const PixelGrid output,
                             const Element* out_gradient, const uint8_t* taps, const Element* y,
                             const float* statistics, Element* gradient, const ChannelParts parts) {
  constexpr int kWindows = 4;
  constexpr uint32_t kUnreached = 0xFF;
  const SweepThread thread(sweep);
  const Group mean = thread.constants(statistics, kMean);
  Group sums[2] = {};
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    const Pixel at = input.pixel(pixel);
    const Packed<Element> own_y = fetch_group(y + thread.offset(pixel));
    Packed<Element> gradients[kWindows] = {};
    Taps winners[kWindows] = {};
    uint32_t own_tap[kWindows];
#pragma unroll
    for (int window = 0; window < kWindows; ++window) {
      const int row = at.row / 2 + window / 2;
      const int column = at.column / 2 + window % 2;
      const int tap_row = at.row + 1 - 2 * row;
      const int tap_column = at.column + 1 - 2 * column;
      own_tap[window] = kUnreached;
      if (tap_row < 0 || tap_column < 0 || !output.contains(row, column)) continue;
      own_tap[window] = kWindow * tap_row + tap_column;
      const int64_t offset = thread.offset(output.index(at.image, row, column));
      gradients[window] = fetch_group(out_gradient + offset);
      winners[window] = *reinterpret_cast<const Taps*>(taps + offset);
    }
    Group total = {};
#pragma unroll
    for (int window = 0; window < kWindows; ++window) {
      if (own_tap[window] == kUnreached) continue;
      const Group values = gradients[window].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (winners[window].at(i) == own_tap[window]) total[i] += values[i];
      }
    }
    store_group(gradient + thread.offset(pixel), total);
    const Group values = own_y.unpacked();
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      sums[0][i] += total[i];
      sums[1][i] += total[i] * (values[i] - mean[i]);
    }
  }
  thread.store_sums(sums, parts);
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
    launch<max_pool_kernel<Element>>(queue, sweep_launch(sweep), sweep, grid_of(op.input.y.shape),
                                     grid_of(op.out.shape), op.input.y.as<const Element>(),
                                     op.input.statistics.data(), op.out.as<Element>(),
                                     op.taps.data());
  });
}

void enqueue(Queue& queue, const MaxPoolBackward& op) {
  const Shape shape = op.gradient.shape;
  const Sweep sweep = plan_sweep(queue.target(), shape);
  const ChannelParts parts = channel_parts(queue, 2, shape.c, sweep.blocks_down);
  with_element(op.gradient.type, [&](auto element) {
    using Element = decltype(element);
    launch<max_pool_backward_kernel<Element>>(
        queue, sweep_launch(sweep, parts.kinds), sweep, grid_of(shape), grid_of(max_pooled(shape)),
        op.out_gradient.as<const Element>(), op.taps.data(), op.norm.input.y.as<const Element>(),
        op.norm.input.statistics.data(), op.gradient.as<Element>(), parts);
  });
  finish_channel_sums(queue, parts, op.norm.sums.data());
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
