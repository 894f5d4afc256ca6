#include "kernels/cpu/conv.h"

namespace simclr::cpu {

int winograd_tile(const ConvShape& shape) {
  // Winograd's rounding error is a few times the direct sum's, so it is kept for layers whose time
  // matters, and where the products outweigh the transforms.
  constexpr int64_t kLeastWork = 1 << 17;
  constexpr int kLeastChannels = 16;
  const Shape in = shape.input;
  if (shape.size != 3 || shape.stride != 1 || std::min(in.c, shape.filters) < kLeastChannels ||
      int64_t{in.h} * in.w * in.c * shape.filters < kLeastWork) {
    return 0;
  }
  const auto products = [&](int tile) {
    return divide_up(in.h, tile) * divide_up(in.w, tile) * (tile + 2) * (tile + 2);
  };
  const int tile = products(3) <= products(4) ? 3 : 4;
  const int64_t direct_products = int64_t{3 * in.h - 2} * (3 * in.w - 2);
  return 3 * products(tile) < 2 * direct_products ? tile : 0;
}

std::unique_ptr<ConvAlgorithm> make_conv(Workers& workers, const ConvShape& shape) {
  const int tile = winograd_tile(shape);
  return tile > 0 ? make_winograd_conv(workers, shape, tile) : make_direct_conv(workers, shape);
}

Panels pack_weights(const Workers& workers, const ConvShape& shape, Direction direction,
                    const float* weights, float* memory) {
  const int taps = shape.size * shape.size;
  const int channels = shape.input.c;
  const int filter_floats = taps * channels;
  if (direction == Direction::kForward) {
    const Panels panels{memory, filter_floats};
    pack(workers, {weights, filter_floats, shape.filters, 1, filter_floats}, panels);
    return panels;
  }
  const Panels panels{memory, taps * shape.filters};
  for (int tap = 0; tap < taps; ++tap) {
    pack(workers, {weights + tap * channels, shape.filters, channels, filter_floats, 1}, panels,
         tap * shape.filters);
  }
  return panels;
}

int64_t packed_weight_floats(const ConvShape& shape) {
  return Panels::floats(shape.size * shape.size * round_up(shape.input.c, kWidestPanel),
                        shape.filters);
}

int64_t weight_gradient_parts(int64_t blocks, int64_t most) {
  constexpr int kTasksWanted = 64;
  // A power of two, which most core counts divide or are divided by.
  int64_t parts = 1;
  while (2 * parts <= most && parts * blocks < kTasksWanted) parts *= 2;
  return parts;
}

void add_parts(const Workers& workers, const float* parts, int64_t count, std::span<float> sum) {
  const Blocks blocks(sum.size(), 2048, 16);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    const int length = blocks.length(block);
    const float* part = parts + blocks.first(block);
    float* out = &sum[blocks.first(block)];
    std::copy_n(part, length, out);
    for (int64_t i = 1; i < count; ++i) {
      part += sum.size();
#pragma omp simd
      for (int j = 0; j < length; ++j) out[j] += part[j];
    }
  });
}

}  // namespace simclr::cpu
