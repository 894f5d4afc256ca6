#pragma once

#include "app/nn/network.h"
#include "app/objectives/contrastive.h"
#include "app/train/batch_split.h"
#include "app/train/optimizer.h"

namespace simclr {

enum class Wire : uint8_t { kF32, kBF16 };

// Choices that change a step's speed and memory, and its results by rounding at most.
struct StepTuning {
  bool recompute = false;
  bool eager = false;  // never replayed from a graph
  double bucket_megabytes = 8;
  Wire wire = Wire::kF32;  // of the gradients between ranks
};

// One training step, and the activations that it needs.
class Step {
 public:
  Step(Memory& memory, Collectives& collectives, const Parameters& parameters,
       const Optimizer& optimizer, const TrainConfig& config, const BatchSplit& split,
       StepTuning tuning);

  // Only queues work, and the same work for the same slot every time.
  void run(const Batch& batch, const float* learning_rate) const;

  const ContrastiveLoss& loss() const { return loss_; }
  // Of the last step, summed over the ranks and times the loss scale.
  std::span<const float> gradients() const { return gradients_; }
  int passes() const { return static_cast<int>(micro_batches_.size()); }

 private:
  Context pass_of(const MicroBatch& micro_batch, bool replay) const;
  Tensor forward(const Batch& batch, const MicroBatch& micro_batch, const Context& context) const;
  void backward(const MicroBatch& micro_batch, const Network::GradientsReady& ready) const;
  void accumulate_gradients(const Batch& batch) const;

  Backend& backend_;
  Collectives& collectives_;
  const Parameters& parameters_;
  const Optimizer& optimizer_;
  ViewFormat format_;
  std::vector<MicroBatch> micro_batches_;
  int64_t bucket_bytes_;
  Network network_;
  ContrastiveLoss loss_;
  std::span<float> gradients_;
  std::span<uint16_t> wire_;
};

}  // namespace simclr
