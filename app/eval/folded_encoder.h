// The network for inference: each batch norm, with its running statistics, is folded into the
// convolution before it. It has weights of its own, so running it cannot disturb a training run.
#pragma once

#include <array>
#include <vector>

#include "app/nn/weights.h"
#include "kernels/memory.h"

namespace simclr {

class FoldedEncoder {
 public:
  // Only allocates. `layout` must outlive the encoder.
  FoldedEncoder(Memory& memory, const ModelLayout& layout, int most_views, int view_size);

  // Enough to keep a back end busy, in a few hundred megabytes. At least 2.
  static int usual_views(const Architecture& architecture, int view_size, DType type);

  const ModelLayout& layout() const { return layout_; }
  int most_views() const { return views_.shape.n; }
  // Before the first pass of each size.
  void prepare(int views) const;
  void load(const Weights& weights) const;

  // The caller fills this before a pass.
  Tensor views(int count) const;
  // [count, 1, 1, features]
  Tensor encode(int count) const;
  // After encode(): the head's output, fp32 and still without its bias.
  Tensor project(int count) const;

 private:
  // Activations take turns in the first four.
  enum Place : uint8_t { kEvenOut, kOddOut, kEvenInner, kOddInner, kViews, kFeatures, kNowhere };

  // A tensor of one view, and the buffer that holds it.
  struct Activation {
    Place place = kNowhere;
    Shape shape;
  };
  struct Layer {
    UnitLayout unit;
    Activation x;
    Activation out;
    Activation residual;
    Activation pooled;
    bool relu = true;
  };

  Activation add_block(const BlockLayout& block, Activation x, Place out);
  Tensor tensor(const Activation& activation, int count) const;
  void run(const Layer& layer, int count) const;

  Backend& backend_;
  const ModelLayout& layout_;
  Tensor views_;
  std::vector<Layer> layers_;  // the encoder's, and then the head's hidden one
  size_t encoder_layers_ = 0;
  Activation last_map_;
  Activation features_;
  Activation last_input_;
  std::array<Tensor, kNowhere + 1> buffers_;
  Tensor projection_;
  std::span<float> folded_;  // laid out as the trained weights, with each bias in its beta's place
  Tensor low_precision_;
  std::span<float> identity_;  // statistics that leave the pool's input as it is
  std::span<uint8_t> taps_;
};

}  // namespace simclr
