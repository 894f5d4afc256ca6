// A model's numbers on the host, and their translation to and from PyTorch's tensors.
#pragma once

#include <span>
#include <vector>

#include "app/nn/layout.h"
#include "io/run/named_tensor.h"

namespace simclr {

struct Weights {
  Weights() = default;
  // All zeros.
  explicit Weights(const ModelLayout& layout)
      : trained(layout.weight_count), running(layout.running_count) {}

  std::span<float> buffer_of(const TensorLayout& tensor) {
    return tensor.is_running() ? running : trained;
  }
  std::span<const float> buffer_of(const TensorLayout& tensor) const {
    return tensor.is_running() ? running : trained;
  }

  std::vector<float> trained;
  std::vector<float> running;
  int64_t batches_tracked = 0;
};

// Distributed as torchvision's ResNet and PyTorch's Linear start.
Weights initial_weights(const ModelLayout& layout, uint64_t seed);

std::vector<int64_t> torch_shape(const TensorLayout& tensor);
// `flat` is any buffer with the layout that the tensor's slice refers to.
NamedTensor to_torch(const TensorLayout& tensor, std::span<const float> flat);
// `source` has the torch_shape() of the tensor.
void from_torch(const TensorLayout& tensor, const NamedTensor& source, std::span<float> flat);

}  // namespace simclr
