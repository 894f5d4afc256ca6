#include "app/nn/position_resizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace simclr {
namespace {

// Keys's cubic convolution kernel.
double cubic(double distance, double a) {
  const double x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

// The weights of the `from` old positions in new position `index`, as PyTorch's interpolate() has
// them for mode="bicubic" and corners that are not aligned.
std::vector<double> row_of_weights(PositionResize how, int from, int to, int index) {
  // DINO gives PyTorch a scale factor, with 0.1 added so that the size rounds down to `to`.
  const double scale = from / (how == PositionResize::kDino ? to + 0.1 : to);
  const double centre = scale * (index + 0.5) - 0.5;
  std::vector<double> row(from);
  if (how == PositionResize::kAntialias) {
    // The kernel widens when the grid shrinks, and is cut off at the edges.
    for (int j = 0; j < from; ++j) row[j] = cubic((j - centre) / std::max(scale, 1.0), -0.5);
    const double sum = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& weight : row) weight /= sum;
    return row;
  }
  const int first = static_cast<int>(std::floor(centre)) - 1;
  for (int j = first; j < first + 4; ++j)
    row[std::clamp(j, 0, from - 1)] += cubic(j - centre, -0.75);
  return row;
}

// From [outer, from, inner] to [outer, to, inner].
std::vector<float> resized_axis(PositionResize how, std::span<const float> in, int64_t outer,
                                int from, int to) {
  const int64_t inner = std::ssize(in) / (outer * from);
  std::vector<float> out(outer * to * inner);
  for (int i = 0; i < to; ++i) {
    const std::vector<double> row = row_of_weights(how, from, to, i);
    for (int64_t slab = 0; slab < outer; ++slab) {
      std::vector<double> sums(inner);
      for (int j = 0; j < from; ++j) {
        if (row[j] == 0) continue;
        for (int64_t k = 0; k < inner; ++k) sums[k] += row[j] * in[(slab * from + j) * inner + k];
      }
      std::ranges::copy(sums, &out[(slab * to + i) * inner]);
    }
  }
  return out;
}

}  // namespace

std::vector<float> resized_positions(PositionResize how, std::span<const float> learned, int from,
                                     int to) {
  if (from == to) return {learned.begin(), learned.end()};
  return resized_axis(how, resized_axis(how, learned, 1, from, to), to, from, to);
}

PositionResizer::PositionResizer(Memory& memory, PositionResize how, int from, int to, int width)
    : from_(from),
      to_(to),
      width_(width),
      halfway_(memory.array<float>(Use::kActivations, int64_t{to} * from * width)),
      resized_(memory.array<float>(Use::kActivations, int64_t{to} * to * width)) {
  std::vector<float> weights(static_cast<size_t>(to) * from);
  std::vector<float> transposed(weights.size());
  for (int i = 0; i < to; ++i) {
    const std::vector<double> row = row_of_weights(how, from, to, i);
    for (int j = 0; j < from; ++j)
      weights[i * from + j] = transposed[j * to + i] = static_cast<float>(row[j]);
  }
  weights_ = uploaded(memory, weights);
  transposed_ = uploaded(memory, transposed);
}

void PositionResizer::forward(Backend& backend, std::span<float> learned) const {
  apply(backend, weights_, learned, from_, resized_, to_);
}

void PositionResizer::backward(Backend& backend, std::span<float> learned_gradient) const {
  apply(backend, transposed_, resized_, to_, learned_gradient, from_);
}

void PositionResizer::apply(Backend& backend, std::span<const float> weights, std::span<float> in,
                            int from, std::span<float> out, int to) const {
  const auto grid = [](std::span<float> values, Shape shape) {
    return Tensor{values.data(), DType::kF32, shape};
  };
  backend.run(ResizeAxis{grid(in, {1, from, 1, from * width_}), weights,
                         grid(halfway_, {1, to, 1, from * width_})});
  backend.run(
      ResizeAxis{grid(halfway_, {to, from, 1, width_}), weights, grid(out, {to, to, 1, width_})});
}

}  // namespace simclr
