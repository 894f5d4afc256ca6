// The flat buffers of a ParameterStore in a back end's memory.
#pragma once

#include "app/nn/parameter_store.h"
#include "kernels/memory.h"

namespace simclr {

// A copy in the back end's memory of constants that a module's passes read.
template <class T = float>
std::span<T> uploaded(Memory& memory, std::span<const std::type_identity_t<T>> values,
                      Use use = Use::kActivations) {
  const std::span<T> copy = memory.array<T>(use, std::ssize(values));
  memory.backend().upload(std::as_writable_bytes(copy), std::as_bytes(values));
  return copy;
}

class DeviceParameters {
 public:
  // Only training has `gradients` and `discarded_running`.
  DeviceParameters(Memory& memory, const ParameterStore& store, bool for_training);

  void upload(const Weights& weights);
  // Into the buffers of `reused`, if it has any.
  Weights download(Weights reused = {}) const;

  // A trained tensor in the activation type, as an operand of a convolution or a GEMM.
  Tensor operand(const Slice& slice) const;

  std::span<float> trained;
  std::span<float> gradients;
  std::span<float> running;
  std::span<float> discarded_running;  // where a recomputed pass sends its statistics
  Tensor low_precision;                // `trained`, rounded; absent at fp32
  int64_t batches_tracked = 0;

 private:
  Backend& backend_;
};

}  // namespace simclr
