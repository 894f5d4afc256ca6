#include "app/nn/inference_network.h"

#include <algorithm>

#include "kernels/dry_run_backend.h"

namespace simclr {

InferenceNetwork::InferenceNetwork(Backend& backend, const Architecture& architecture,
                                   int most_views, int view_size)
    : memory_(backend), network_(architecture), parameters_(memory_, network_.store, false) {
  network_.plan(memory_, most_views, view_size, Mode::kInference);
  const int width = network_.head.width();
  embeddings_ = {.width = width,
                 .values = memory_.array<float>(Use::kActivations, int64_t{most_views} * width),
                 .inverse_norms = memory_.array<float>(Use::kActivations, most_views)};
}

int InferenceNetwork::usual_views(const Architecture& architecture, int view_size, DType type,
                                  bool on_gpu) {
  constexpr int64_t kMostViews = 512;
  const int64_t budget =
      on_gpu && type != DType::kF32 ? 1 << 26 : 1 << 24;  // elements of one buffer
  const int64_t largest = std::max(Network(architecture).encoder->largest_activation(view_size),
                                   int64_t{view_size} * view_size * architecture.channels);
  return static_cast<int>(std::clamp<int64_t>(budget / largest, 2, kMostViews));
}

int InferenceNetwork::width(Output output) const {
  return output == Output::kFeatures ? network_.features.shape.c : embeddings_.width;
}

void InferenceNetwork::load(Weights weights) {
  network_.encoder->fold(weights);
  network_.head.fold(weights);
  parameters_.upload(weights);
}

void InferenceNetwork::prepare(int count, Output output) const {
  DryRunBackend preparing = DryRunBackend::preparing(memory_.backend());
  run(preparing, count, output);
}

Tensor InferenceNetwork::views(int count) const {
  return network_.views.reshaped({count, view_size(), view_size(), network_.views.shape.c});
}

Tensor InferenceNetwork::run(Backend& backend, int count, Output output) const {
  LocalCollectives alone;
  const Context context{backend, alone, parameters_, count};
  network_.encoder->forward(context);
  if (output == Output::kFeatures) return context.used(network_.features);

  Embeddings rows = embeddings_.rows(0, count);
  if (output == Output::kEmbeddings) rows.inverse_norms = {};
  network_.head.forward(context);
  network_.head.embed(context, rows);
  return {rows.values.data(), DType::kF32, {count, 1, 1, rows.width}};
}

}  // namespace simclr
