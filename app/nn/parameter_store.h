// A model's tensors, and where each lies in the flat buffers. Tensors are added in the order of the
// forward pass, so the gradients that a backward pass has finished are always a tail.
#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "io/run/named_tensor.h"
#include "kernels/tensor.h"

namespace simclr {

constexpr int padded_channels(int64_t count) {
  return static_cast<int>((count + kChannelMultiple - 1) / kChannelMultiple * kChannelMultiple);
}

struct Init {
  enum Kind : uint8_t { kConstant, kNormal, kUniform };
  Kind kind = kConstant;
  double scale = 0;  // the value, the standard deviation or the bound
};

struct ParamSpec {
  std::string name;                  // in PyTorch's state_dict
  std::vector<int64_t> torch_shape;  // [out], [out, in] or [out, in, height, width]
  Init init;
  bool decay = false;     // weight decay and LARS apply
  bool trainable = true;  // or else it is a buffer, such as a running mean
  int stored_inputs = 0;  // what `in` is padded to, if not a multiple of 8
};

// PyTorch's nn.Linear starts uniformly within 1 / sqrt(inputs).
ParamSpec linear_weight(const std::string& module, int outputs, int inputs);
ParamSpec linear_bias(const std::string& module, int outputs, int inputs);

// A tensor's place in a flat buffer. Channels are padded with zeros, which training leaves zero.
struct Slice {
  int64_t offset = 0;
  Shape shape;  // [out, height, width, in]

  template <class T>
  std::span<T> of(std::span<T> flat) const {
    return flat.subspan(offset, shape.elements());
  }
};

// A model's flat buffers on the host.
struct Weights {
  std::vector<float> trained;
  std::vector<float> running;
  int64_t batches_tracked = 0;

  auto fields() { return std::tie(trained, running, batches_tracked); }
};

struct Parameter : ParamSpec {
  Slice slice;

  bool in_head() const { return name.starts_with("head."); }
  template <class HostWeights>
  auto buffer_in(HostWeights& weights) const {
    return std::span(trainable ? weights.trained : weights.running);
  }

  // `flat` is any buffer that is laid out like the one that holds this tensor.
  NamedTensor to_torch(std::span<const float> flat) const;
  // `source` has the tensor's torch_shape.
  void from_torch(const NamedTensor& source, std::span<float> flat) const;
};

class ParameterStore {
 public:
  Slice add(ParamSpec spec);

  const std::vector<Parameter>& tensors() const { return tensors_; }
  const Parameter* find(std::string_view name) const;

  // The lengths of the two flat buffers.
  int64_t trained_count() const { return trained_count_; }
  int64_t running_count() const { return running_count_; }
  // Trainable, and without the padding.
  int64_t parameter_count() const;

  Weights zeros() const;
  Weights initial_weights(uint64_t seed) const;

 private:
  std::vector<Parameter> tensors_;
  int64_t trained_count_ = 0;
  int64_t running_count_ = 0;
};

}  // namespace simclr
