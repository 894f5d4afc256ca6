#include "app/train/step.h"

#include <utility>

#include "app/runtime/gradient_buckets.h"

namespace simclr {
namespace {

// A rank without images in a pass runs its first image, to no effect.
int first_row(const MicroBatch& micro_batch) {
  return micro_batch.images == 0 ? 0 : 2 * micro_batch.first;
}
int rows(const MicroBatch& micro_batch) { return 2 * std::max(micro_batch.images, 1); }

}  // namespace

void Step::run(const Batch& batch, const float* learning_rate) const {
  backend_.enter_phase("forward");
  for (const MicroBatch& micro_batch : micro_batches_) {
    const Context context = pass_of(micro_batch, false);
    const Tensor projection = forward(batch, micro_batch, context);
    if (!context.idle) loss_.embed(context, first_row(micro_batch), projection);
  }
  backend_.enter_phase("loss");
  loss_.evaluate(backend_, collectives_, optimizer_.state());

  backend_.enter_phase("backward");
  GradientBuckets buckets(collectives_, gradients_, bucket_bytes_, wire_);
  if (micro_batches_.size() == 1) {
    backward(micro_batches_.front(),
             [&](int64_t first_weight) { buckets.ready_from(first_weight); });
  } else {
    accumulate_gradients(batch);
  }
  buckets.finish();

  backend_.enter_phase("update");
  optimizer_.run(gradients_, learning_rate);
  backend_.enter_phase(nullptr);
}

Tensor Step::forward(const Batch& batch, const MicroBatch& micro_batch,
                     const Context& context) const {
  const std::span<const AugmentParams> params =
      batch.params.subspan(first_row(micro_batch), context.views);
  backend_.run(format_.operation(batch.images, params, context.used(network_.views())));
  return network_.forward(context);
}

void Step::backward(const MicroBatch& micro_batch, const Network::GradientsReady& ready) const {
  const Context context = pass_of(micro_batch, false);
  loss_.backward(context, first_row(micro_batch), network_.projection_gradient());
  network_.backward(context, ready);
}

// From the last micro-batch, whose activations are still there, replaying each of the others.
void Step::accumulate_gradients(const Batch& batch) const {
  backend_.run(Zero{std::as_writable_bytes(gradients_)});
  for (auto micro_batch = micro_batches_.rbegin(); micro_batch != micro_batches_.rend();
       ++micro_batch) {
    if (micro_batch != micro_batches_.rbegin())
      forward(batch, *micro_batch, pass_of(*micro_batch, true));
    backward(*micro_batch, [](int64_t) {});
    if (micro_batch->images > 0) backend_.run(Accumulate{parameters_.gradients, gradients_});
  }
}

Context Step::pass_of(const MicroBatch& micro_batch, bool replay) const {
  return {backend_, collectives_,           parameters_, rows(micro_batch), micro_batch.group,
          replay,   micro_batch.images == 0};
}

Step::Step(Memory& memory, Collectives& collectives, const Parameters& parameters,
           const Optimizer& optimizer, const TrainConfig& config, const BatchSplit& split,
           StepTuning tuning)
    : backend_(memory.backend()),
      collectives_(collectives),
      parameters_(parameters),
      optimizer_(optimizer),
      format_(config.format),
      micro_batches_(split.micro_batches),
      bucket_bytes_(static_cast<int64_t>(tuning.bucket_megabytes * 1024) * 1024),
      network_(memory, parameters.layout, 2 * split.largest_micro_batch, config.format.size,
               tuning.recompute),
      loss_(memory, parameters.layout, split.row_bounds, split.rank,
            static_cast<float>(config.temperature)),
      gradients_(micro_batches_.size() == 1
                     ? parameters.gradients
                     : memory.array<float>(Use::kGradients, parameters.layout.weight_count)) {
  const bool has_other_ranks = split.row_bounds.size() > 2;
  if (tuning.wire == Wire::kBF16 && has_other_ranks)
    wire_ = memory.array<uint16_t>(Use::kGradients, parameters.layout.weight_count);
  int prepared = 0;
  for (const MicroBatch& micro_batch : micro_batches_) {
    if (std::exchange(prepared, rows(micro_batch)) != rows(micro_batch))
      network_.prepare(backend_, rows(micro_batch));
  }
}

}  // namespace simclr
