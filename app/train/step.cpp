#include "app/train/step.h"

#include <algorithm>

#include "app/runtime/gradient_buckets.h"

namespace simclr {

// With several micro-batches this is gradient caching: all are embedded first, the loss gives every
// embedding's gradient, and each is then run again to carry that through the network.
void Step::run(Backend& backend, Collectives& collectives, const Batch& batch,
               const StepScalars* scalars) const {
  const auto context_of = [&](const Pass& pass, bool recomputed = false) {
    return Context{backend,         collectives, parameters_, pass.views,
                   pass.norm_group, recomputed,  pass.idle};
  };

  backend.enter_phase("forward");
  for (const Pass& pass : passes_) {
    forward(context_of(pass), pass, batch);
    if (!pass.idle) networks_[pass.group].head.embed(context_of(pass), embeddings(pass));
  }

  backend.enter_phase("loss");
  objective_.forward_backward({backend, collectives, batch.labels, scalars, optimizer_.state()});

  backend.enter_phase("backward");
  GradientBuckets buckets(collectives, gradients_, bucket_bytes_, wire_);
  if (accumulates_) backend.run(Zero{std::as_writable_bytes(gradients_)});
  for (auto pass = passes_.rbegin(); pass != passes_.rend(); ++pass) {
    if (pass->is_overwritten) forward(context_of(*pass, true), *pass, batch);
    backward(context_of(*pass), *pass, [&](int64_t first_weight) {
      if (!accumulates_) buckets.ready_from(first_weight);
    });
    if (accumulates_ && !pass->idle) backend.run(Accumulate{parameters_.gradients, gradients_});
  }
  buckets.finish();

  backend.enter_phase("update");
  optimizer_.step(backend, gradients_, &scalars->optimizer);
  backend.enter_phase(nullptr);
}

void Step::forward(const Context& context, const Pass& pass, const Batch& batch) const {
  const Network& network = networks_[pass.group];
  context.backend.run(format_.operation(
      batch.images, batch.kind, batch.params[pass.group].subspan(pass.first_view, pass.views),
      context.used(network.views)));
  network.encoder->forward(context);
  network.head.forward(context);
}

void Step::backward(const Context& context, const Pass& pass, const GradientsReady& ready) const {
  const Network& network = networks_[pass.group];
  network.head.embed_backward(context, embeddings(pass));
  network.head.backward(context, ready);
  network.encoder->backward(context, ready);
}

Step::Step(Memory& memory, const DeviceParameters& parameters, const Optimizer& optimizer,
           Objective& objective, const TrainConfig& config, const BatchSplit& split,
           StepTuning tuning)
    : parameters_(parameters),
      optimizer_(optimizer),
      objective_(objective),
      format_(config.format),
      bucket_bytes_(static_cast<int64_t>(tuning.bucket_megabytes * 1024) * 1024) {
  const ObjectiveSpec spec = objective.spec();
  for (const ViewGroup& group : spec.views) {
    const int count = group.count();
    for (const auto& [first, images, norm] : split.micro_batches) {
      passes_.push_back({.group = static_cast<int>(networks_.size()),
                         .first_view = images == 0 ? 0 : count * first,
                         .views = count * std::max(images, 1),
                         .norm_group = {norm.scope, count * norm.views, norm.ranks},
                         .idle = images == 0,
                         .is_overwritten = true});
    }
    passes_.back().is_overwritten = false;
    Network& network = networks_.emplace_back(config.architecture);
    if (tuning.fuse_bn == Switch::kOn) network.encoder->fuse_norms();
    if (tuning.overlaps(split.shares.ranks() > 1 && config.sync_bn != Scope::kRank))
      network.encoder->overlap_norms();
    network.plan(memory, count * split.largest_micro_batch, group.size,
                 tuning.recompute ? Mode::kCheckpointing : Mode::kTraining);
  }
  const BatchShares& shares = split.shares;
  loss_ = objective.plan(memory, shares, networks_.front().head.width());

  const int64_t weights = std::ssize(parameters.gradients);
  accumulates_ = passes_.size() > 1 || shares.images() < shares.ranks();
  gradients_ = accumulates_ ? memory.array<float>(Use::kGradients, weights) : parameters.gradients;
  if (tuning.wire == Wire::kBF16 && shares.ranks() > 1)
    wire_ = memory.array<uint16_t>(Use::kGradients, weights);
}

}  // namespace simclr
