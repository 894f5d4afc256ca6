// The optimizers, one element at a time. SGD, Adam and AdamW are PyTorch's; LARS is that of
// google-research/simclr.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/math/host_device.h"

namespace simclr {

enum class OptimizerKind : uint8_t { kAdamW, kAdam, kLars, kSgd };

SIMCLR_HOST_DEVICE bool has_second_moment(OptimizerKind optimizer) {
  return optimizer == OptimizerKind::kAdamW || optimizer == OptimizerKind::kAdam;
}

inline constexpr double kAdamBeta1 = 0.9;
inline constexpr double kAdamBeta2 = 0.999;
inline constexpr float kAdamEpsilon = 1e-8F;
inline constexpr double kLarsTrust = 0.001;
inline constexpr double kClipEpsilon = 1e-6;
inline constexpr int kCleanStepsToGrow = 2000;

struct UpdateRule {
  OptimizerKind optimizer = OptimizerKind::kAdamW;
  float momentum = 0.9F;  // of LARS and SGD
  bool dynamic_loss_scale = false;
  // If positive, the limit on the norm of all gradients, as in torch.nn.utils.clip_grad_norm_.
  float clip_norm = 0;
  bool clips_each_tensor = false;  // the limit is on each tensor's gradient by itself
};

// The tensors of a group begin to train at the same update.
inline constexpr int kUpdateGroups = 4;

// What a schedule changes. It lives in the back end's memory, so that a step can be a graph.
struct UpdateScalars {
  float lr = 0;
  float weight_decay = 0;
  // The updates that each group sits out. As for a parameter without a gradient in PyTorch, they
  // leave its weights, its moments and its count of steps alone, and it adds nothing to the norm.
  int64_t frozen_updates[kUpdateGroups] = {};
};

// Lives in the back end's memory, so that no step has to wait for the host.
struct UpdateState {
  int64_t updates = 0;       // steps that changed the weights
  double gradient_norm = 0;  // of the last step, unscaled and unclipped; not finite if skipped
  float loss_scale = 1;      // for the next backward pass
  float unscale = 1;         // of the last step: its clipping factor over its loss scale
  int32_t clean_steps = 0;   // since the loss scale changed
  float first_correction = 1;
  float second_correction = 1;
};

// A piece of one parameter tensor in the flat buffers. Offset and count are multiples of 8.
struct UpdateChunk {
  int64_t offset = 0;
  int32_t count = 0;
  int32_t tensor_first_chunk = 0;
  int32_t tensor_chunks = 0;
  bool decays = false;  // false for biases and norms, which LARS does not adapt either
  uint8_t group = 0;
  float lr_scale = 1;
};

// Sums of squares over a chunk, with the gradient unscaled.
struct ChunkNorms {
  double weight = 0;
  double gradient = 0;
  double decayed_gradient = 0;  // of gradient + decay * weight
};

SIMCLR_HOST_DEVICE float decay_of(const UpdateScalars& scalars, const UpdateChunk& chunk) {
  return chunk.decays ? scalars.weight_decay : 0.0F;
}

SIMCLR_HOST_DEVICE bool skipped(const UpdateState& state) {
  return !(state.gradient_norm < INFINITY);
}

// Whether the chunk sits out this update, counted from 1. Its gradient is then never read.
SIMCLR_HOST_DEVICE bool is_frozen(const UpdateScalars& scalars, const UpdateChunk& chunk,
                                  int64_t update) {
  return update <= scalars.frozen_updates[chunk.group];
}

SIMCLR_HOST_DEVICE float adam_first_correction(int64_t updates) {
  return static_cast<float>(1 / (1 - pow(kAdamBeta1, static_cast<double>(updates))));
}

SIMCLR_HOST_DEVICE float adam_second_correction(int64_t updates) {
  return static_cast<float>(1 / sqrt(1 - pow(kAdamBeta2, static_cast<double>(updates))));
}

SIMCLR_HOST_DEVICE float clip_factor(float limit, double norm) {
  const double clip = limit / (norm + kClipEpsilon);
  return limit > 0 && clip < 1 ? static_cast<float>(clip) : 1;
}

// Between the two passes. All ranks hold the same summed gradients, so they decide alike.
SIMCLR_HOST_DEVICE void advance(UpdateState& state, const UpdateRule& rule,
                                double gradient_squares) {
  state.gradient_norm = sqrt(gradient_squares);
  state.unscale = clip_factor(rule.clips_each_tensor ? 0 : rule.clip_norm, state.gradient_norm) /
                  state.loss_scale;
  if (!skipped(state)) {
    ++state.updates;
    state.first_correction = adam_first_correction(state.updates);
    state.second_correction = adam_second_correction(state.updates);
  }
  if (!rule.dynamic_loss_scale) return;
  if (skipped(state) || ++state.clean_steps == kCleanStepsToGrow) {
    state.loss_scale *= skipped(state) ? 0.5F : 2.0F;
    state.clean_steps = 0;
  }
}

// LARS's trust ratio is that of the clipped gradient, so its norms are taken again after `advance`.
SIMCLR_HOST_DEVICE bool needs_clipped_norms(const UpdateRule& rule) {
  return rule.optimizer == OptimizerKind::kLars && rule.clip_norm > 0 && !rule.clips_each_tensor;
}

// What the elements of one chunk share.
struct ChunkStep {
  float unscale;
  float lr;  // with LARS's trust ratio
  float decay;
  float momentum;
  float first_correction;
  float second_correction;
};

SIMCLR_HOST_DEVICE ChunkStep chunk_step(const UpdateRule& rule, const UpdateState& state,
                                        const UpdateChunk& chunk, const ChunkNorms* all_norms,
                                        const UpdateScalars& scalars) {
  const bool adapts = rule.optimizer == OptimizerKind::kLars && chunk.decays;
  ChunkNorms tensor;
  for (int i = 0; (adapts || rule.clips_each_tensor) && i < chunk.tensor_chunks; ++i) {
    tensor.weight += all_norms[chunk.tensor_first_chunk + i].weight;
    tensor.gradient += all_norms[chunk.tensor_first_chunk + i].gradient;
    tensor.decayed_gradient += all_norms[chunk.tensor_first_chunk + i].decayed_gradient;
  }
  const float decay = decay_of(scalars, chunk);
  const float clip =
      rule.clips_each_tensor ? clip_factor(rule.clip_norm, sqrt(tensor.gradient)) : 1;
  double trust = 1;
  if (adapts) {
    double squares = tensor.decayed_gradient;
    if (clip < 1) {  // |clip g + decay w|^2, from the three sums
      const double of_decay = double{decay} * decay * tensor.weight;
      squares = clip * (clip * tensor.gradient + squares - tensor.gradient - of_decay) + of_decay;
    }
    if (tensor.weight > 0 && squares > 0) trust = kLarsTrust * sqrt(tensor.weight / squares);
  }
  const int64_t missed = scalars.frozen_updates[chunk.group];
  return {state.unscale * clip,
          static_cast<float>(scalars.lr * trust * chunk.lr_scale),
          decay,
          rule.momentum,
          missed == 0 ? state.first_correction : adam_first_correction(state.updates - missed),
          missed == 0 ? state.second_correction : adam_second_correction(state.updates - missed)};
}

// Returns the new weight. LARS and SGD leave `second` alone.
template <OptimizerKind kOptimizer>
SIMCLR_HOST_DEVICE float update_element(const ChunkStep& step, float weight, float scaled_gradient,
                                        float& first, float& second) {
  float gradient = scaled_gradient * step.unscale;
  if constexpr (kOptimizer == OptimizerKind::kAdamW) {
    weight -= step.lr * step.decay * weight;
  } else {
    gradient += step.decay * weight;
  }
  if constexpr (kOptimizer == OptimizerKind::kLars) {
    first = step.momentum * first + step.lr * gradient;
    return weight - first;
  } else if constexpr (kOptimizer == OptimizerKind::kSgd) {
    first = step.momentum * first + gradient;
    return weight - step.lr * first;
  } else {
    first += static_cast<float>(1 - kAdamBeta1) * (gradient - first);
    second += static_cast<float>(1 - kAdamBeta2) * (gradient * gradient - second);
    return weight - step.lr * step.first_correction * first /
                        (sqrtf(second) * step.second_correction + kAdamEpsilon);
  }
}

}  // namespace simclr
