// The shape of a model, and where each of its tensors lies in the flat buffers. Tensors are in the
// order of the forward pass, so the gradients that a backward pass has finished are always a tail.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "app/nn/architecture.h"
#include "kernels/ops/op.h"

namespace simclr {

constexpr int padded_channels(int64_t count) {
  return static_cast<int>((count + kChannelMultiple - 1) / kChannelMultiple * kChannelMultiple);
}

struct Slice {
  int64_t offset = 0;
  int64_t count = 0;

  template <class T>
  std::span<T> of(std::span<T> flat) const {
    return flat.subspan(offset, count);
  }
};

enum class Role : uint8_t {
  kConvWeight,
  kLinearWeight,
  kLinearBias,
  kGamma,
  kBeta,
  kRunningMean,
  kRunningVariance
};

struct TensorLayout {
  std::string name;  // torchvision's
  Role role;
  // As [out, size, size, in]. The stored tensor is padded with zeros, which training leaves zero.
  Shape logical;
  Shape stored;
  Slice slice;  // of the running statistics or of the weights
  int fan_in = 0;

  bool is_running() const { return role >= Role::kRunningMean; }
  bool decays() const { return role <= Role::kLinearWeight; }
  bool in_head() const { return name.starts_with("head."); }
};

struct ConvLayout {
  Shape stored;  // [filters, size, size, channels]
  int stride = 1;
  Slice weights;

  ConvShape on(Shape input) const { return {input, stored.n, stored.h, stride}; }
};

// A convolution and its batch norm.
struct UnitLayout {
  ConvLayout conv;
  Slice gamma;
  Slice beta;
  Slice running_mean;
  Slice running_variance;
};

// How a block makes its output from its last unit's.
enum class Ending : uint8_t { kRelu, kMaxPool, kAddInput, kAddShortcut };

// Units with ReLUs between them. The stem and the head's hidden layer are blocks of one unit.
struct BlockLayout {
  std::vector<UnitLayout> units;
  Ending ending = Ending::kRelu;
  UnitLayout shortcut;  // for kAddShortcut

  int64_t first_weight() const { return units.front().conv.weights.offset; }
};

struct ModelLayout {
  explicit ModelLayout(const Architecture& architecture);

  // Without the padding.
  int64_t parameter_count() const;

  Architecture architecture;
  std::vector<BlockLayout> encoder;
  std::optional<BlockLayout> hidden;
  ConvLayout projection;
  Slice projection_bias;

  std::vector<TensorLayout> tensors;
  int64_t weight_count = 0;
  int64_t running_count = 0;
};

}  // namespace simclr
