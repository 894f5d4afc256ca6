#include "app/nn/projection_head.h"

namespace simclr {
namespace {

// Returns where the head's tensors begin.
int64_t begin_head(ParameterStore& store) {
  store.begin_layer(Part::kProjector);
  return store.trained_count();
}

}  // namespace

ProjectionHead::ProjectionHead(ParameterStore& store, int inputs, const Architecture& architecture)
    : first_weight_(begin_head(store)), projector_(store, "head", inputs, architecture.head) {
  const HeadConfig& head = architecture.head;
  if (head.predictor_hidden > 0) {
    store.begin_part(Part::kPredictor);
    // MoCo v3 gives its predictor the projector's last norm only for a ViT.
    const bool has_norm = head.style.ending == HeadEnding::kNorm && architecture.is_vit();
    predictor_.emplace(
        store, "predictor", head.outputs,
        HeadConfig{.hidden = head.predictor_hidden,
                   .outputs = head.outputs,
                   .style = {.ending = has_norm ? HeadEnding::kNorm : HeadEnding::kNothing}});
  }
  if (head.prototypes > 0) {
    store.begin_part(Part::kPrototypes);
    prototypes_ = {store.add(linear_weight("prototypes", head.prototypes, head.outputs)),
                   store.add({"prototypes.center", {head.prototypes}, {}, false, false})};
  }
}

Tensor ProjectionHead::plan(Memory& memory, const Tensor& input, Mode mode) {
  const Tensor projection = projector_.plan(memory, input, mode);
  if (!predictor_) return projection;
  const std::span<float> values =
      memory.array<float>(Use::kActivations, projection.shape.elements());
  projections_ = {width(), values, values};
  predictor_input_ = memory.tensor(Use::kActivations, projection.shape);
  return predictor_->plan(memory, predictor_input_, mode);
}

void ProjectionHead::forward(const Context& context) const {
  projector_.forward(context);
  if (!predictor_) return;
  const Embeddings rows = projections_.rows(0, context.views);
  projector_.embed(context, rows);
  context.backend.run(Convert{rows.values, context.used(predictor_input_)});
  predictor_->forward(context);
}

void ProjectionHead::backward(const Context& context, const GradientsReady& ready) const {
  if (predictor_) {
    const Embeddings rows = projections_.rows(0, context.views);
    predictor_->backward(context, ready);
    context.backend.run(Widen{context.used(predictor_input_), rows.gradients});
    projector_.embed_backward(context, rows);
  }
  projector_.backward(context, ready);
}

void ProjectionHead::fold(Weights& weights) const {
  projector_.fold(weights);
  if (predictor_) predictor_->fold(weights);
}

}  // namespace simclr
