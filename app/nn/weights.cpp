#include "app/nn/weights.h"

#include "app/runtime/random_stream.h"

namespace simclr {
namespace {

// Calls visit(index in the flat buffer) in the order of PyTorch's [out, in, height, width].
template <class Visit>
void in_torch_order(const TensorLayout& tensor, const Visit& visit) {
  const int taps = tensor.stored.h * tensor.stored.w;
  for (int64_t out = 0; out < tensor.logical.n; ++out) {
    for (int in = 0; in < tensor.logical.c; ++in) {
      for (int tap = 0; tap < taps; ++tap)
        visit(tensor.slice.offset + (out * taps + tap) * tensor.stored.c + in);
    }
  }
}

}  // namespace

Weights initial_weights(const ModelLayout& layout, uint64_t seed) {
  Weights weights(layout);
  uint64_t number = 0;
  for (const TensorLayout& tensor : layout.tensors) {
    RandomStream random(seed, Purpose::kWeights, number++);
    const std::span<float> flat = weights.buffer_of(tensor);
    if (tensor.role == Role::kConvWeight) {
      const float stddev = std::sqrt(2.0F / tensor.logical.pixels());  // He's, by fan-out
      in_torch_order(tensor, [&](int64_t i) { flat[i] = stddev * random.normal(); });
    } else if (tensor.role == Role::kLinearWeight || tensor.role == Role::kLinearBias) {
      const double bound = 1 / std::sqrt(tensor.fan_in);
      in_torch_order(tensor, [&](int64_t i) { flat[i] = random.uniform(-bound, bound); });
    } else if (tensor.role == Role::kGamma || tensor.role == Role::kRunningVariance) {
      in_torch_order(tensor, [&](int64_t i) { flat[i] = 1; });
    }
  }
  return weights;
}

std::vector<int64_t> torch_shape(const TensorLayout& tensor) {
  const Shape shape = tensor.logical;
  if (tensor.role == Role::kConvWeight) return {shape.n, shape.c, shape.h, shape.w};
  if (tensor.role == Role::kLinearWeight) return {shape.n, shape.c};
  return {shape.n};
}

NamedTensor to_torch(const TensorLayout& tensor, std::span<const float> flat) {
  NamedTensor result{tensor.name, torch_shape(tensor),
                     std::vector<float>(tensor.logical.elements())};
  float* out = result.values.data();
  in_torch_order(tensor, [&](int64_t i) { *out++ = flat[i]; });
  return result;
}

void from_torch(const TensorLayout& tensor, const NamedTensor& source, std::span<float> flat) {
  const float* in = source.values.data();
  in_torch_order(tensor, [&](int64_t i) { flat[i] = *in++; });
}

}  // namespace simclr
