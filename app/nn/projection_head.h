#pragma once

#include "app/nn/architecture.h"
#include "app/nn/mlp.h"

namespace simclr {

// DINO's last layer. Its outputs are too wide to keep for a whole batch, so the objective runs it.
struct Prototypes {
  Slice weights;  // the last of the trained tensors
  Slice center;   // among the running statistics; only the teacher's is used
};

// The projector, and the predictor or the prototypes that an objective puts after it. Its passes
// are those of an Mlp. Only forward() and backward() have collectives.
class ProjectionHead final : public Module {
 public:
  ProjectionHead(ParameterStore& store, int inputs, const Architecture& architecture);

  int width() const { return projector_.width(); }
  int64_t first_weight() const { return first_weight_; }
  const std::optional<Prototypes>& prototypes() const { return prototypes_; }

  Tensor plan(Memory& memory, const Tensor& input, Mode mode) override;
  void forward(const Context& context) const override;
  void embed(const Context& context, const Embeddings& rows) const { last().embed(context, rows); }
  void embed_backward(const Context& context, const Embeddings& rows) const {
    last().embed_backward(context, rows);
  }
  void backward(const Context& context, const GradientsReady& ready) const override;
  void fold(Weights& weights) const override;

 private:
  const Mlp& last() const { return predictor_ ? *predictor_ : projector_; }

  int64_t first_weight_;
  Mlp projector_;
  std::optional<Mlp> predictor_;
  std::optional<Prototypes> prototypes_;

  Embeddings projections_;  // their gradients overwrite their values
  Tensor predictor_input_;
};

}  // namespace simclr
