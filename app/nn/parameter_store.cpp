#include "app/nn/parameter_store.h"

#include <algorithm>

#include "app/runtime/random_stream.h"

namespace simclr {
namespace {

// As [out, height, width, in], without padding.
Shape unpadded(const ParamSpec& spec) {
  const auto size = [&](size_t axis) {
    return axis < spec.torch_shape.size() ? static_cast<int>(spec.torch_shape[axis]) : 1;
  };
  const int rest = size(1) * size(2) * size(3);
  if (spec.layout == TensorLayout::kMatrix) return {size(0), 1, 1, rest};
  if (spec.layout == TensorLayout::kVector) return {size(0) * rest, 1, 1, 1};
  return {size(0), size(2), size(3), size(1)};
}

// Calls visit(index in the flat buffer) in the order of PyTorch's [out, in, height, width].
template <class Visit>
void in_torch_order(const Parameter& tensor, const Visit& visit) {
  const Shape shape = unpadded(tensor);
  const int taps = shape.h * shape.w;
  for (int64_t out = 0; out < shape.n; ++out) {
    for (int in = 0; in < shape.c; ++in) {
      for (int tap = 0; tap < taps; ++tap)
        visit(tensor.slice.offset + (out * taps + tap) * tensor.slice.shape.c + in);
    }
  }
}

float sample(const Init& init, RandomStream& random) {
  if (init.kind == Init::kNormal) return static_cast<float>(init.scale) * random.normal();
  return static_cast<float>(init.kind == Init::kUniform ? random.uniform(-init.scale, init.scale)
                                                        : init.scale);
}

}  // namespace

ParamSpec linear_weight(const std::string& module, int outputs, int inputs) {
  return {module + ".weight", {outputs, inputs}, {Init::kUniform, 1 / std::sqrt(inputs)}, true};
}

ParamSpec linear_bias(const std::string& module, int outputs, int inputs) {
  return {module + ".bias", {outputs}, {Init::kUniform, 1 / std::sqrt(inputs)}};
}

NamedTensor Parameter::to_torch(std::span<const float> flat) const {
  NamedTensor result{name, torch_shape, std::vector<float>(unpadded(*this).elements())};
  float* out = result.values.data();
  in_torch_order(*this, [&](int64_t i) { *out++ = flat[i]; });
  return result;
}

void Parameter::from_torch(const NamedTensor& source, std::span<float> flat) const {
  const float* in = source.values.data();
  in_torch_order(*this, [&](int64_t i) { flat[i] = *in++; });
}

Slice ParameterStore::add(ParamSpec spec) {
  Shape stored = unpadded(spec);
  stored.n = padded_channels(stored.n);
  if (spec.torch_shape.size() > 1 && spec.layout != TensorLayout::kVector)
    stored.c = spec.stored_inputs > 0 ? spec.stored_inputs : padded_channels(stored.c);
  int64_t& end = spec.trainable ? trained_count_ : running_count_;
  const Slice slice{end, stored};
  end += stored.elements();
  tensors_.push_back({std::move(spec), slice, part_, layer_});
  return slice;
}

const Parameter* ParameterStore::find(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &Parameter::name);
  return found == tensors_.end() ? nullptr : &*found;
}

int64_t ParameterStore::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& tensor : tensors_)
    count += tensor.trainable ? unpadded(tensor).elements() : 0;
  return count;
}

Weights ParameterStore::zeros() const {
  return {std::vector<float>(trained_count_), std::vector<float>(running_count_)};
}

Weights ParameterStore::initial_weights(uint64_t seed) const {
  Weights weights = zeros();
  uint64_t number = 0;
  for (const Parameter& tensor : tensors_) {
    RandomStream random(seed, Purpose::kWeights, number++);
    const std::span<float> flat = tensor.buffer_in(weights);
    int64_t index = 0;
    in_torch_order(tensor, [&](int64_t i) {
      flat[i] = tensor.formula ? tensor.formula(index++) : sample(tensor.init, random);
    });
  }
  return weights;
}

}  // namespace simclr
