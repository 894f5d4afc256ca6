#pragma once

#include <optional>
#include <vector>

#include "app/nn/conv_bn.h"

namespace simclr {

// ConvBn layers with fused ReLUs: a residual block, a stem, or a hidden layer of a head. Going
// backward, each activation is overwritten by its gradient once nothing needs it, so gradients take
// no memory of their own.
class ConvBlock {
 public:
  // How the output comes from the last layer's.
  enum class Ending : uint8_t { kRelu, kMaxPool, kAddInput, kAddShortcut };
  // A tensor's role, by which the owner may let blocks share buffers. "Raw" is before the norm.
  // A kFusedGradient lives only within backward(), or from its end until input_gradient(), so one
  // buffer can serve all of them.
  enum Role : uint8_t {
    kFirstRaw,
    kMiddleRaw,
    kLastRaw,
    kFirstOut,
    kMiddleOut,
    kSideRaw,
    kFusedGradient,
    kOut
  };
  using Allocate = std::function<Tensor(Role role, Shape shape)>;

  ConvBlock(std::vector<ConvBn> layers, Ending ending, std::optional<ConvBn> shortcut = {})
      : layers_(std::move(layers)), ending_(ending), shortcut_(shortcut) {}

  int64_t first_weight() const { return layers_.front().first_weight(); }

  // Before plan(). In training, the last layer and then the shortcut are fused if they gain from
  // it.
  void fuse_norms() { fuses_ = layers_.size() > 1 && layers_.back().gains_from_fusion(); }

  Tensor plan(Memory& memory, const Tensor& x, Mode mode, const Allocate& allocate);
  const Tensor& out() const { return out_; }

  void forward(const Context& context) const;
  // Makes the inner tensors again, from the input and the statistics of forward().
  void recompute(const Context& context) const;

  // For the operation that overwrites out() with its gradient.
  ReluBackward relu_backward(const Context& context) const;
  // From there to all parameter gradients.
  void backward(const Context& context) const;
  // Overwrites the input with its gradient. Of the inner tensors it needs only kFirstRaw and
  // kFusedGradient.
  void input_gradient(const Context& context, const ReluBackward& relu_backward) const;

  void fold(Weights& weights) const;

 private:
  // A ReLU's output, and for each element its bit or, under a max pool, its tap.
  struct Rectified {
    Tensor out;
    std::span<uint8_t> choices;
    std::span<uint8_t> used(const Context& context) const {
      return choices.first(choices.size() / out.shape.n * context.views);
    }
  };

  void plan_training(Memory& memory, const Allocate& allocate);
  // Returns the buffer for dx if the layer is fused.
  static Tensor plan_ending(ConvBn& layer, bool fused, Role role, Memory& memory, const Tensor& x,
                            std::span<double> sums, const Allocate& allocate);
  void plan_inference(Memory& memory, const Allocate& allocate);
  void plan_pool(Memory& memory, const Allocate& allocate);
  void infer(const Context& context) const;
  void rectify(const Context& context, size_t layer, const BnInput& residual = {}) const;
  void rectify_fused(const Context& context) const;
  ReluBackward inner_relu_backward(const Context& context, size_t layer) const;
  // The gradient that reaches the input around the layers.
  Tensor skip() const;

  std::vector<ConvBn> layers_;
  Ending ending_;
  std::optional<ConvBn> shortcut_;

  bool fuses_ = false;
  bool is_inference_ = false;
  Tensor x_;
  Tensor out_;
  std::vector<Rectified> rectified_;  // one per layer; in inference, only the pool's
  Tensor unpooled_gradient_;
  // A fused layer reads its input while it writes that input's gradient, which therefore goes here.
  Tensor last_dx_;
  Tensor shortcut_dx_;
  std::span<double> last_sums_;  // of the last layer and the shortcut, as one message
  std::span<float> identity_;    // statistics that leave the pool's input as it is, for inference
};

}  // namespace simclr
