// One block of a ViT: x += attention(norm1(x)), and then x += mlp(norm2(x)).
#pragma once

#include <optional>

#include "app/nn/linear_layers.h"
#include "app/nn/vit_config.h"

namespace simclr {

class VitBlock {
 public:
  // What a forward pass leaves for the backward pass. Blocks that recompute it share one.
  struct Saved {
    Tensor normed1;
    Tensor qkv;
    Tensor attended;
    std::span<float> log_sums;
    Tensor attention_branch;  // only for LayerScale's gradient, as is mlp_branch
    Tensor middle;            // the residual stream between the two branches
    Tensor normed2;
    Tensor hidden;  // before the GELU
    Tensor mlp_branch;
  };
  // What all blocks share. Inference has only the first.
  struct Scratch {
    Tensor gelu;
    Tensor branch_gradient;
    Tensor wide_gradient;  // of `hidden`, and then of `qkv`
    Tensor normed_gradient;
  };
  // Each view's drop-path scale, for the two branches; or empty.
  using Drops = std::array<std::span<const float>, 2>;

  // With `only_class_token`, the other tokens end at the attention, and the output is one row for
  // each view. That saves most of a last block's work.
  VitBlock(ParameterStore& store, const std::string& name, int width, const VitConfig& config,
           bool only_class_token);

  int64_t first_weight() const { return norm1_.first_weight(); }
  Shape output_shape(Shape tokens) const {
    return {tokens.n, only_class_token_ ? 1 : tokens.h, 1, tokens.c};
  }

  Saved allocate_saved(Memory& memory, Shape tokens, Mode mode) const;
  Scratch allocate_scratch(Memory& memory, Shape tokens, Mode mode) const;
  // `out` may be `x` in inference. The buffers may be those of a block with all tokens.
  void plan(Memory& memory, const Tensor& x, const Tensor& out, const Saved& saved,
            const Scratch& scratch);

  void forward(const Context& context, const Drops& drops) const { run(context, drops, false); }
  // Only fills Saved again.
  void recompute(const Context& context, const Drops& drops) const { run(context, drops, true); }
  // The two gradients are one buffer, unless the block has `only_class_token`.
  void backward(const Context& context, const Drops& drops, const Tensor& out_gradient,
                const Tensor& x_gradient) const;

 private:
  void run(const Context& context, const Drops& drops, bool again) const;
  // The gradient of a branch's last linear layer's output.
  Tensor branch_backward(const Context& context, const std::optional<Slice>& layer_scale,
                         std::span<const float> drop, const Tensor& branch,
                         const Tensor& stream_gradient) const;
  AttentionShape attention_shape(const Context& context) const {
    return {context.views, x_.shape.h, heads_, x_.shape.c / heads_};
  }
  std::span<float> log_sums(const Context& context) const {
    return saved_.log_sums.first(context.used(x_).shape.pixels() * heads_);
  }

  int heads_;
  int mlp_dim_;
  bool only_class_token_;
  LayerNormLayer norm1_;
  LinearLayer qkv_;
  LinearLayer projection_;
  std::optional<Slice> scale1_;
  LayerNormLayer norm2_;
  LinearLayer fc1_;
  LinearLayer fc2_;
  std::optional<Slice> scale2_;

  Tensor x_;
  Tensor out_;
  Saved saved_;
  Scratch scratch_;
  // The rows of x_ and saved_.attended that go on: those buffers, or copies of the class token's.
  Tensor kept_x_;
  Tensor kept_attended_;
};

}  // namespace simclr
