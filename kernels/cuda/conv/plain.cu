// The three convolutions in fp32, as the sums that define them. They are there to compare with,
// and make no attempt at speed.
//
// Forward and input gradient are sweeps over their output. In the weight gradient a thread has
// four channels of one filter tap, and blockIdx.y splits the pixels.
#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/sweep.cuh"

namespace simclr::cuda {
namespace {

// The offset of the input pixel under a tap, or -1 in the padding.
SIMCLR_DEVICE int64_t input_offset(const ConvGeometry& conv, Pixel out, int tap) {
  const int row = out.row * conv.stride + tap / conv.size - conv.size / 2;
  const int column = out.column * conv.stride + tap % conv.size - conv.size / 2;
  if (!conv.input.contains(row, column)) return -1;
  return int64_t{conv.input.index(out.image, row, column)} * conv.channels;
}

// The offset of the output pixel that sees an input pixel through a tap, or -1 if none does.
SIMCLR_DEVICE int64_t output_offset(const ConvGeometry& conv, Pixel in, int tap) {
  const int row = in.row + conv.size / 2 - tap / conv.size;
  const int column = in.column + conv.size / 2 - tap % conv.size;
  if (row % conv.stride != 0 || column % conv.stride != 0) return -1;
  if (!conv.output.contains(row / conv.stride, column / conv.stride)) return -1;
  return int64_t{conv.output.index(in.image, row / conv.stride, column / conv.stride)} *
         conv.filters;
}

__global__ void __launch_bounds__(kSweepThreads)
    conv_plain_forward_kernel(const Sweep sweep, const ConvGeometry conv, const float* x,
                              const float* weights,
                              const ForwardEpilogue<float>::Arguments arguments) {
  const SweepThread thread(sweep);
  ForwardEpilogue<float> epilogue(arguments, thread.channel);
  const int taps = conv.size * conv.size;
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    Group y = {};
    for (int tap = 0; tap < taps; ++tap) {
      const int64_t offset = input_offset(conv, conv.output.pixel(pixel), tap);
      if (offset < 0) continue;
#pragma unroll 1
      for (int channel = 0; channel < conv.channels; channel += 4) {
        const float4 in = load_four(x + offset + channel);
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          const float4 weight =
              load_four(weights + ((thread.channel + i) * taps + tap) * conv.channels + channel);
          y[i] += in.x * weight.x + in.y * weight.y + in.z * weight.z + in.w * weight.w;
        }
      }
    }
    epilogue.store(thread.offset(pixel), y, epilogue.fetch(pixel, thread.offset(pixel)));
  }
  thread.store_sums(epilogue.sums, arguments.parts);
}

__global__ void __launch_bounds__(kSweepThreads)
    conv_plain_input_gradient_kernel(const Sweep sweep, const ConvGeometry conv, const float* dy,
                                     const float* weights,
                                     const ReluBackwardEpilogue<float>::Arguments arguments) {
  const SweepThread thread(sweep);
  ReluBackwardEpilogue<float> epilogue(arguments, thread.channel);
  const int taps = conv.size * conv.size;
  for (int pixel = thread.first; pixel < thread.end; pixel += thread.stride) {
    Group dx = {};
    for (int tap = 0; tap < taps; ++tap) {
      const int64_t offset = output_offset(conv, conv.input.pixel(pixel), tap);
      if (offset < 0) continue;
#pragma unroll 2
      for (int filter = 0; filter < conv.filters; ++filter) {
        const Group weight =
            load_group(weights + (filter * taps + tap) * conv.channels + thread.channel);
#pragma unroll
        for (int i = 0; i < kGroup; ++i) dx[i] += dy[offset + filter] * weight[i];
      }
    }
    epilogue.store(thread.offset(pixel), dx, epilogue.fetch(pixel, thread.offset(pixel)));
  }
  thread.store_sums(epilogue.sums, arguments.parts);
}

__global__ void __launch_bounds__(kSweepThreads, kPlainGradientBlock.blocks_by_registers)
    conv_plain_weight_gradient_kernel(const ConvGeometry conv, const float* x, const float* dy,
                                      float* splits) {
  const int taps = conv.size * conv.size;
  const int count = conv.filters * taps * conv.channels;
  const int index = (static_cast<int>(blockIdx.x) * kSweepThreads + thread_index()) * 4;
  if (index >= count) return;
  const int filter = index / conv.channels / taps;
  const int tap = index / conv.channels % taps;
  const int channel = index % conv.channels;
  const int pixels = conv.images * conv.output.area();
  const int share = divide_up(pixels, static_cast<int>(gridDim.y));
  const int first = static_cast<int>(blockIdx.y) * share;
  float4 sum{};
#pragma unroll 1
  for (int pixel = first; pixel < min(pixels, first + share); ++pixel) {
    const int64_t offset = input_offset(conv, conv.output.pixel(pixel), tap);
    if (offset < 0) continue;
    const float gradient = dy[int64_t{pixel} * conv.filters + filter];
    const float4 in = load_four(x + offset + channel);
    add_to(sum, {gradient * in.x, gradient * in.y, gradient * in.z, gradient * in.w});
  }
  store_four(splits + int64_t{blockIdx.y} * count + index, sum);
}

}  // namespace

void enqueue_plain(Queue& queue, const Sweep& sweep, const ConvForward& op,
                   const Folding& folding) {
  const auto arguments = ForwardEpilogue<float>::arguments(queue, op, folding, sweep.blocks_down);
  launch<conv_plain_forward_kernel>(queue, sweep_launch(sweep, arguments.parts.kinds), sweep,
                                    geometry_of(op.shape), op.x.as<const float>(),
                                    op.weights.as<const float>(), arguments);
  ForwardEpilogue<float>::finish(queue, op, arguments);
}

void enqueue_plain(Queue& queue, const Sweep& sweep, const ConvInputGradient& op) {
  const auto arguments = ReluBackwardEpilogue<float>::arguments(
      queue, op.dx, op.skip, op.relu_backward, sweep.blocks_down);
  launch<conv_plain_input_gradient_kernel>(queue, sweep_launch(sweep, arguments.parts.kinds), sweep,
                                           geometry_of(op.shape), op.dy.as<const float>(),
                                           op.weights.as<const float>(), arguments);
  ReluBackwardEpilogue<float>::finish(queue, op.relu_backward, arguments);
}

void enqueue_plain(Queue& queue, int split_count, const ConvWeightGradient& op) {
  const int64_t count = op.shape.weights().elements();
  float* out = op.weight_gradient.data();
  float* splits =
      split_destination(queue.scratch(split_bytes(split_count, count)), split_count, out);
  const auto blocks = static_cast<unsigned>(divide_up(count, 4 * kSweepThreads));
  launch<conv_plain_weight_gradient_kernel>(queue, {dim3(blocks, split_count), kSweepThreads},
                                            geometry_of(op.shape), op.x.as<const float>(),
                                            op.dy.as<const float>(), splits);
  finish_splits(queue, splits, split_count, count, out);
}

}  // namespace simclr::cuda
