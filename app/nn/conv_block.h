#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "app/nn/conv_bn.h"

namespace simclr {

// The part that a tensor plays inside a block. Blocks that recompute share one buffer for each.
enum class Inner : uint8_t { kFirstRaw, kMiddleRaw, kLastRaw, kFirstOut, kMiddleOut, kSideRaw };
inline constexpr int kInnerParts = 6;

// The activations of a BlockLayout, and the passes over them. Going backward, each activation is
// overwritten by its gradient once nothing needs it, so gradients take no memory of their own.
class ConvBlock {
 public:
  using MakeInner = std::function<Tensor(Inner part, Shape shape)>;

  ConvBlock(Memory& memory, const BlockLayout& layout, Tensor x, const MakeInner& make_inner);

  const Tensor& out() const { return out_; }
  int64_t first_weight() const { return first_weight_; }
  void prepare(Backend& backend, int views) const;

  void forward(const Context& context) const;
  // Makes the inner tensors again, from the input and the statistics of forward().
  void recompute(const Context& context) const;

  // For the operation that overwrites out() with its gradient.
  ReluBackward relu_backward(const Context& context) const;
  // From there to all parameter gradients.
  void backward(const Context& context) const;
  // Overwrites the input with its gradient. Of the inner tensors it needs only kFirstRaw.
  void input_gradient(const Context& context, const ReluBackward& relu_backward) const;

 private:
  // A ReLU's output, and for each element its bit or, under a max pool, its tap.
  struct Rectified {
    Tensor out;
    std::span<uint8_t> choices;
    std::span<uint8_t> used(const Context& context) const {
      return choices.first(choices.size() / out.shape.n * context.views);
    }
  };

  void rectify(const Context& context, size_t unit, const BnInput& residual = {}) const;
  // The gradient that reaches the input around the units.
  Tensor skip() const;

  Ending ending_;
  int64_t first_weight_;
  Tensor x_;
  Tensor out_;
  std::vector<ConvBn> units_;
  std::vector<Rectified> rectified_;  // one a unit
  std::optional<ConvBn> shortcut_;
  Tensor unpooled_gradient_;
  std::span<double> last_sums_;  // of the last unit and the shortcut, as one message
};

}  // namespace simclr
