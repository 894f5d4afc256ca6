#include "app/train/step.h"

#include <algorithm>

#include "app/runtime/gradient_buckets.h"

namespace simclr {
namespace {

bool has_batch_norm(const ParameterStore& store) {
  return std::ranges::any_of(store.tensors(), [](const Parameter& tensor) {
    return tensor.name.ends_with("running_var");
  });
}

}  // namespace

// With several micro-batches this is gradient caching: all are embedded first, the loss gives every
// embedding's gradient, and each is then run again to carry that through the network.
void Step::run(Backend& backend, Collectives& collectives, const Batch& batch,
               const StepScalars* scalars, Extent extent) const {
  const auto context_of = [&](const Pass& pass, bool recomputed = false) {
    return Context{backend,         collectives,
                   parameters_,     pass.views,
                   pass.norm_group, recomputed,
                   pass.idle,       batch.params[pass.group].subspan(pass.first_view, pass.views)};
  };

  backend.enter_phase("forward");
  for (const Pass& pass : passes_) {
    forward(context_of(pass), pass, batch);
    if (!pass.idle) networks_[pass.group].head.embed(context_of(pass), embeddings(pass));
    if (pass.group == 0) teach(context_of(pass), pass);
  }

  backend.enter_phase("loss");
  objective_.forward_backward(
      {backend, collectives, batch.labels, scalars, optimizer_.state(), prototypes()});

  backend.enter_phase("backward");
  // The passes give the gradients from `first` on, except for those of the prototypes at the end.
  const int64_t first = extent == Extent::kWhole ? 0 : networks_.front().head.first_weight();
  const size_t count = gradients_.size() - first - prototypes().gradient.size();
  const std::span<float> sums = gradients_.subspan(first, count);
  GradientBuckets buckets(collectives, gradients_.subspan(first), bucket_bytes_,
                          wire_.empty() ? wire_ : wire_.subspan(first));
  if (accumulates_) backend.run(Zero{std::as_writable_bytes(sums)});
  for (auto pass = passes_.rbegin(); pass != passes_.rend(); ++pass) {
    if (pass->is_overwritten) forward(context_of(*pass, true), *pass, batch);
    backward(context_of(*pass), *pass, extent, [&](int64_t first_weight) {
      if (!accumulates_) buckets.ready_from(first_weight - first);
    });
    if (accumulates_ && !pass->idle)
      backend.run(Accumulate{parameters_.gradients.subspan(first, count), sums});
  }
  buckets.finish();

  backend.enter_phase("update");
  optimizer_.step(backend, gradients_, &scalars->optimizer);
  if (const DeviceParameters* teacher = teacher_parameters_) {
    backend.run(MovingAverage{parameters_.trained.first(teacher->trained.size()),
                              &scalars->teacher_rate, teacher->trained, teacher->low_precision});
  }
  backend.enter_phase(nullptr);
}

PrototypeTensors Step::prototypes() const {
  const std::optional<Prototypes>& places = networks_.front().head.prototypes();
  if (!places) return {};
  return {places->weights.of(parameters_.trained), places->weights.of(teacher_parameters_->trained),
          places->center.of(teacher_parameters_->running), places->weights.of(gradients_)};
}

// On the views that the student's pass has just made.
void Step::teach(const Context& student, const Pass& pass) const {
  if (!teacher_) return;
  const Context context{student.backend, student.collectives, *teacher_parameters_,
                        pass.views,      pass.norm_group,     false,
                        pass.idle};
  teacher_->encoder->forward(context);
  teacher_->head.forward(context);
  if (!pass.idle) teacher_->head.embed(context, loss_.targets.rows(pass.first_view, pass.views));
}

void Step::forward(const Context& context, const Pass& pass, const Batch& batch) const {
  const Network& network = networks_[pass.group];
  context.backend.run(format_.operation(batch.images, batch.kind, context.view_params,
                                        context.used(network.views)));
  network.encoder->forward(context);
  network.head.forward(context);
}

void Step::backward(const Context& context, const Pass& pass, Extent extent,
                    const GradientsReady& ready) const {
  const Network& network = networks_[pass.group];
  network.head.embed_backward(context, embeddings(pass));
  network.head.backward(context, ready);
  if (extent == Extent::kWhole) network.encoder->backward(context, ready);
}

Step::Step(Memory& memory, const Model& model, Objective& objective, const TrainConfig& config,
           const BatchSplit& split, StepTuning tuning)
    : parameters_(model.parameters),
      optimizer_(model.optimizer),
      teacher_parameters_(model.teacher ? &*model.teacher : nullptr),
      objective_(objective),
      format_(config.format),
      bucket_bytes_(static_cast<int64_t>(tuning.bucket_megabytes * 1024) * 1024) {
  const ObjectiveSpec spec = objective.spec();
  for (const ViewGroup& group : spec.views) {
    const int count = group.count();
    for (const auto& [first, images, norm] : split.micro_batches) {
      if (!networks_.empty() && count * norm.views == 1 && has_batch_norm(model.store)) {
        throw InputError(
            "batch norm would see a single local crop, which has no variance. Give more "
            "--local-crops, or a --micro-batch or --sync-bn that leaves no image alone");
      }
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
  if (spec.teacher) {
    teacher_.emplace(config.architecture.teacher());
    if (tuning.fuse_bn == Switch::kOn) teacher_->encoder->fuse_norms();
    teacher_->plan(memory, networks_.front().views, Mode::kNoGrad);
  }
  const BatchShares& shares = split.shares;
  loss_ = objective.plan(memory, shares, networks_.front().head.width());

  const int64_t weights = std::ssize(parameters_.gradients);
  accumulates_ = passes_.size() > 1 || shares.images() < shares.ranks();
  gradients_ = accumulates_ ? memory.array<float>(Use::kGradients, weights) : parameters_.gradients;
  if (tuning.wire == Wire::kBF16 && shares.ranks() > 1)
    wire_ = memory.array<uint16_t>(Use::kGradients, weights);
}

}  // namespace simclr
