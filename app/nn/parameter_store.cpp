#include "app/nn/parameter_store.h"

namespace simclr {

Parameters::Parameters(Memory& memory, const ModelLayout& layout)
    : layout(layout),
      trained(memory.array<float>(Use::kWeights, layout.weight_count)),
      gradients(memory.array<float>(Use::kGradients, layout.weight_count)),
      running(memory.array<float>(Use::kWeights, layout.running_count)),
      discarded_running(memory.array<float>(Use::kWeights, layout.running_count)),
      backend_(memory.backend()) {
  if (backend_.activation_type() != DType::kF32)
    low_precision = memory.tensor(Use::kWeights, flat_shape(layout.weight_count));
}

void Parameters::upload(const Weights& weights) {
  backend_.upload(std::as_writable_bytes(trained), std::as_bytes(std::span(weights.trained)));
  backend_.upload(std::as_writable_bytes(running), std::as_bytes(std::span(weights.running)));
  backend_.run(Zero{std::as_writable_bytes(discarded_running)});
  if (low_precision) backend_.run(Convert{trained, low_precision});
  batches_tracked = weights.batches_tracked;
}

Weights Parameters::download(Weights reused) const {
  Weights weights = reused.trained.size() == trained.size() ? std::move(reused) : Weights(layout);
  backend_.download(std::as_writable_bytes(std::span(weights.trained)), std::as_bytes(trained));
  backend_.download(std::as_writable_bytes(std::span(weights.running)), std::as_bytes(running));
  weights.batches_tracked = batches_tracked;
  return weights;
}

Tensor Parameters::working_weights(const ConvLayout& conv) const {
  return weights_in(low_precision ? low_precision : Tensor{trained.data(), DType::kF32}, conv);
}

Tensor weights_in(const Tensor& flat, const ConvLayout& conv) {
  return {flat.as<std::byte>() + conv.weights.offset * size_of(flat.type), flat.type, conv.stored};
}

}  // namespace simclr
