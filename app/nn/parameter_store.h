// A model's flat buffers in a back end's memory.
#pragma once

#include "app/nn/weights.h"
#include "kernels/memory.h"

namespace simclr {

class Parameters {
 public:
  Parameters(Memory& memory, const ModelLayout& layout);

  void upload(const Weights& weights);
  // Into the buffers of `reused`, if it has any.
  Weights download(Weights reused = {}) const;

  // A convolution's weights in the activation type.
  Tensor working_weights(const ConvLayout& conv) const;

  const ModelLayout& layout;
  std::span<float> trained;
  std::span<float> gradients;
  std::span<float> running;
  std::span<float> discarded_running;  // where a replayed pass sends its statistics
  Tensor low_precision;                // `trained`, rounded; absent at fp32
  int64_t batches_tracked = 0;

 private:
  Backend& backend_;
};

// A flat buffer as a tensor, whose dimensions are int. The count is a multiple of 8.
constexpr Shape flat_shape(int64_t count) {
  return {static_cast<int>(count / kChannelMultiple), 1, 1, kChannelMultiple};
}

// The part of a flat tensor that holds a convolution's weights.
Tensor weights_in(const Tensor& flat, const ConvLayout& conv);

}  // namespace simclr
