#include "app/train/optimizer.h"

#include "kernels/update_chunks.h"

namespace simclr {
namespace {

constexpr int kFirstLossScaleExponent = 14;

bool decays(const Parameter& tensor, Decayed decayed) {
  return tensor.decay || decayed == Decayed::kAll ||
         (tensor.is_embedding && decayed == Decayed::kEmbeddings);
}

UpdateGroup group_of(const Parameter& tensor) {
  if (tensor.is_fixed) return kFixedGroup;
  if (tensor.part == Part::kEncoder) return kEncoderGroup;
  return tensor.part == Part::kPrototypes ? kPrototypesGroup : kHeadGroup;
}

float lr_scale(const Parameter& tensor, int head_layer, const TrainConfig& config) {
  double scale = std::pow(config.layer_decay, head_layer - tensor.layer);
  if (tensor.part == Part::kEncoder) scale *= config.encoder_lr_scale;
  if (!tensor.decay && !tensor.is_embedding) scale *= config.bias_lr_scale;
  return static_cast<float>(scale);
}

}  // namespace

Optimizer::Optimizer(Memory& memory, const ParameterStore& store,
                     const DeviceParameters& parameters, const TrainConfig& config)
    : backend_(memory.backend()) {
  std::vector<UpdateChunk> chunks;
  for (const Parameter& tensor : store.tensors()) {
    if (!tensor.trainable) continue;
    append_update_chunks(chunks, tensor.slice.offset, tensor.slice.shape.elements(),
                         decays(tensor, config.decayed), group_of(tensor),
                         lr_scale(tensor, store.tensors().back().layer, config));
  }
  const std::span<UpdateChunk> table = memory.array<UpdateChunk>(Use::kOptimizer, chunks.size());
  backend_.upload(std::as_writable_bytes(table), std::as_bytes(std::span(chunks)));

  const int64_t count = store.trained_count();
  update_ = {.rule = {config.optimizer, static_cast<float>(config.momentum),
                      backend_.activation_type() == DType::kF16,
                      static_cast<float>(config.clip_norm), config.clips_each_tensor},
             .chunks = table,
             .norms = memory.array<ChunkNorms>(Use::kOptimizer, chunks.size()),
             .state = memory.array<UpdateState>(Use::kOptimizer, 1).data(),
             .weights = parameters.trained,
             .first_moments = memory.array<float>(Use::kOptimizer, count),
             .low_precision = parameters.low_precision};
  if (has_second_moment(config.optimizer))
    update_.second_moments = memory.array<float>(Use::kOptimizer, count);
}

void Optimizer::upload(const OptimizerState& state) const {
  const auto fill = [&](std::span<float> moments, std::span<const float> values) {
    if (moments.empty()) return;
    if (values.empty()) return backend_.run(Zero{std::as_writable_bytes(moments)});
    backend_.upload(std::as_writable_bytes(moments), std::as_bytes(values));
  };
  fill(update_.first_moments, state.first_moments);
  fill(update_.second_moments, state.second_moments);

  UpdateState scalars{.updates = state.updates};
  if (scales_loss()) {
    const bool fresh = state.loss_scale_exponent == 0 && state.clean_steps == 0;
    scalars.loss_scale = std::ldexp(
        1.0F, fresh ? kFirstLossScaleExponent : static_cast<int>(state.loss_scale_exponent));
    scalars.clean_steps = static_cast<int32_t>(state.clean_steps);
  }
  backend_.upload(std::as_writable_bytes(std::span(update_.state, 1)),
                  std::as_bytes(std::span(&scalars, 1)));
}

OptimizerState Optimizer::download(OptimizerState reused) const {
  const auto fetch = [&]<class T>(std::span<T> values, std::vector<T> host) {
    host.resize(values.size());
    if (!host.empty())
      backend_.download(std::as_writable_bytes(std::span(host)), std::as_bytes(values));
    return host;
  };
  const UpdateState scalars = fetch(std::span(update_.state, 1), {})[0];
  return {fetch(update_.first_moments, std::move(reused.first_moments)),
          fetch(update_.second_moments, std::move(reused.second_moments)), scalars.updates,
          std::ilogb(scalars.loss_scale), scalars.clean_steps};
}

void Optimizer::step(Backend& backend, std::span<const float> gradients,
                     const UpdateScalars* scalars) const {
  Update update = update_;
  update.gradients = gradients;
  update.scalars = scalars;
  backend.run(update);
}

}  // namespace simclr
