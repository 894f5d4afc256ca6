// The interface of an encoder or a head.
#pragma once

#include <functional>

#include "app/nn/device_parameters.h"
#include "app/runtime/collectives.h"

namespace simclr {

// The ranks that share batch norm in one pass through the network.
struct NormGroup {
  Scope scope = Scope::kWorld;
  int64_t views = 0;  // on all of them
  int ranks = 1;      // that have any
};

// One pass of some views through the network.
struct Context {
  Backend& backend;
  Collectives& collectives;
  const DeviceParameters& parameters;
  int views = 0;  // on this rank; at least 1
  NormGroup group;
  bool recomputed = false;  // the running statistics have seen these views already
  // This rank has no share in the pass. It runs other views, so that it takes part in the
  // collectives, and adds nothing to them.
  bool idle = false;
  std::span<const AugmentParams> view_params;  // in training, one for each view

  // The part of a buffer, planned for the largest pass, that this one uses.
  Tensor used(Tensor tensor) const {
    tensor.shape.n = views;
    return tensor;
  }
  // The same of bytes that were planned for `tensor`.
  std::span<uint8_t> used(std::span<uint8_t> bytes, const Tensor& tensor) const {
    return bytes.first(bytes.size() / tensor.shape.n * views);
  }

  // Where batch norm's running statistics go.
  std::span<float> running() const {
    return recomputed ? parameters.discarded_running : parameters.running;
  }

  void leave_out_if_idle(std::span<double> sums) const {
    if (idle) backend.run(Zero{std::as_writable_bytes(sums)});
  }
  void all_reduce_in_group(std::span<double> sums) const {
    leave_out_if_idle(sums);
    collectives.all_reduce(sums, group.scope);
  }
};

enum class Mode : uint8_t {
  kTraining,
  kCheckpointing,  // training, with activation checkpointing
  kNoGrad,         // a teacher's: batch norm as in training, but no backward pass
  kInference,      // on weights that have been through Module::fold
};
constexpr bool has_backward(Mode mode) { return mode < Mode::kNoGrad; }

// Called with an offset when the gradients from there to the end are complete.
using GradientsReady = std::function<void(int64_t first_weight)>;

// A module's constructor adds its tensors to a ParameterStore. Its passes only queue operations.
class Module {
 public:
  virtual ~Module() = default;

  // Allocates the activations for passes of up to input.shape.n views, and returns the output.
  virtual Tensor plan(Memory& memory, const Tensor& input, Mode mode) = 0;
  virtual void forward(const Context& context) const = 0;
  // Takes the output's gradient from the output's own buffer, and leaves the input's gradient in
  // the input's. An encoder's input needs none.
  virtual void backward(const Context& context, const GradientsReady& ready) const = 0;

  // Rewrites the module's weights for Mode::kInference.
  virtual void fold(Weights& /*weights*/) const {}
};

// From views of [N, S, S, view_channels(C)] to features of [N, 1, 1, features()].
class Encoder : public Module {
 public:
  virtual int features() const = 0;
  // Before plan(). Training then does without the output of each convolution whose batch norm can
  // work from its input, which trades memory traffic for arithmetic.
  virtual void fuse_norms() {}
  // Before plan(). Weight gradients then run while batch norm's sums travel, for which gradients
  // need buffers of their own. All ranks must agree on it, since it changes the messages' order.
  virtual void overlap_norms() {}
  // Of one view, in elements. It decides how many views an inference pass takes.
  virtual int64_t largest_activation(int view_size) const = 0;
};

}  // namespace simclr
