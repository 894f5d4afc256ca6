// A model's tensors, and where each lies in the flat buffers. Tensors are added in the order of the
// forward pass, so the gradients that a backward pass has finished are always a tail.
#pragma once

#include <functional>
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

// How a tensor lies in the flat buffers.
enum class TensorLayout : uint8_t {
  kChannelsLast,  // [out], [out, in] or [out, in, height, width], with `in` moved to the end
  kMatrix,        // in PyTorch's order, with all axes but the first as one `in`
  kVector,        // in PyTorch's order, with all axes as one `out`
};

struct ParamSpec {
  std::string name;  // in PyTorch's state_dict
  std::vector<int64_t> torch_shape;
  Init init;
  bool decay = false;     // weight decay and LARS apply
  bool trainable = true;  // or else it is a buffer, such as a running mean
  int stored_inputs = 0;  // what `in` is padded to, if not a multiple of 8
  TensorLayout layout = TensorLayout::kChannelsLast;
  bool is_embedding = false;  // of a token or of positions
  bool is_fixed = false;      // it keeps its first values
  // In place of `init`: the value at an index, in PyTorch's order.
  std::function<float(int64_t)> formula;
};

enum class Part : uint8_t { kEncoder, kProjector, kPredictor, kPrototypes };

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
  Part part = Part::kEncoder;
  int layer = 0;  // the stem's is 0, each block has the next, and the head has the last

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
  // For the tensors that are added from here on.
  void begin_part(Part part) { part_ = part; }
  void begin_layer(Part part = Part::kEncoder) {
    part_ = part;
    ++layer_;
  }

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
  Part part_ = Part::kEncoder;
  int layer_ = 0;
};

}  // namespace simclr
