#pragma once

#include "app/nn/network.h"
#include "app/train/batch_split.h"
#include "app/train/model.h"

namespace simclr {

enum class Wire : uint8_t { kF32, kBF16 };

enum class Switch : uint8_t { kAuto, kOn, kOff };

// Choices that change a step's speed and memory, and its results by rounding at most.
struct StepTuning {
  bool recompute = false;  // activation checkpointing
  bool eager = false;      // never captured in a graph
  double bucket_megabytes = 8;
  Wire wire = Wire::kF32;             // of the gradients between ranks
  Switch fuse_bn = Switch::kAuto;     // see Encoder::fuse_norms
  Switch overlap_bn = Switch::kAuto;  // see Encoder::overlap_norms

  // Settles what depends on the device. A CPU is short of arithmetic, and a GPU of memory
  // bandwidth. A CPU has nothing to overlap, since its own cores move the messages.
  StepTuning for_device(bool is_gpu) const {
    StepTuning settled = *this;
    if (fuse_bn == Switch::kAuto) settled.fuse_bn = is_gpu ? Switch::kOn : Switch::kOff;
    if (overlap_bn == Switch::kAuto && !is_gpu) settled.overlap_bn = Switch::kOff;
    return settled;
  }

  bool overlaps(bool ranks_share_norms) const {
    return overlap_bn == Switch::kAuto ? ranks_share_norms && !recompute
                                       : overlap_bn == Switch::kOn;
  }
};

// One training step, and the activations that it needs.
class Step {
 public:
  // How far the backward pass goes.
  enum class Extent : uint8_t { kWhole, kHeadOnly };

  Step(Memory& memory, const Model& model, Objective& objective, const TrainConfig& config,
       const BatchSplit& split, StepTuning tuning);

  // Only queues work, and the same work for the same slot and extent every time.
  void run(Backend& backend, Collectives& collectives, const Batch& batch,
           const StepScalars* scalars, Extent extent) const;

  const LossBuffers& loss() const { return loss_; }
  // Of the last step, summed over the ranks and times the loss scale.
  std::span<const float> gradients() const { return gradients_; }
  int passes() const { return static_cast<int>(passes_.size()); }

 private:
  // One micro-batch of one view group. A rank without images in it runs its first, to no effect.
  struct Pass {
    int group;
    int first_view;
    int views;
    NormGroup norm_group;
    bool idle;
    bool is_overwritten;  // its activations are, by the group's next micro-batch
  };

  void forward(const Context& context, const Pass& pass, const Batch& batch) const;
  void teach(const Context& student, const Pass& pass) const;
  void backward(const Context& context, const Pass& pass, Extent extent,
                const GradientsReady& ready) const;
  PrototypeTensors prototypes() const;
  Embeddings embeddings(const Pass& pass) const {
    return loss_.embeddings[pass.group].rows(pass.first_view, pass.views);
  }

  const DeviceParameters& parameters_;
  const Optimizer& optimizer_;
  const DeviceParameters* teacher_parameters_;  // or null
  const Objective& objective_;
  ViewFormat format_;
  int64_t bucket_bytes_;
  std::vector<Network> networks_;   // one per view group
  std::optional<Network> teacher_;  // on the first one's views
  std::vector<Pass> passes_;
  LossBuffers loss_;
  bool accumulates_;  // alike on all ranks; the all-reduce then waits for the last pass
  std::span<float> gradients_;
  std::span<uint16_t> wire_;
};

}  // namespace simclr
