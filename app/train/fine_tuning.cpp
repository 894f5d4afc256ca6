#include "app/train/fine_tuning.h"

#include <fmt/format.h>

#include "app/loader/sampler.h"
#include "app/runtime/gradient_buckets.h"
#include "app/train/trainer.h"
#include "kernels/dry_run_backend.h"
#include "kernels/widen.h"

namespace simclr {
namespace {

constexpr int64_t kBucketBytes = 8 << 20;

TrainConfig config_of(const TrainedModel& start, int64_t images, int classes,
                      const FineTuningOptions& options, int64_t seed) {
  TrainConfig config{.architecture = start.architecture,
                     .format = start.format,
                     .views = {.crop_min_scale = options.crop_min_scale,
                               .flip_probability = options.flip_probability,
                               .jitter_probability = 0,
                               .gray_probability = 0,
                               .blur_probability = 0},
                     .batch_size = static_cast<int>(std::min<int64_t>(options.batch_size, images)),
                     .optimizer = OptimizerKind::kAdamW,
                     .lr = options.lr,
                     .weight_decay = options.weight_decay,
                     .warmup_epochs = options.epochs / 10.0,
                     .epochs = options.epochs,
                     .seed = seed};
  config.architecture.head = Head::kLinear;
  config.architecture.projection = classes;
  return config;
}

template <class T>
void upload(Backend& backend, std::span<T> to, const std::vector<T>& values) {
  backend.upload(std::as_writable_bytes(to.first(values.size())), std::as_bytes(std::span(values)));
}

template <class T>
std::vector<T> download(Backend& backend, std::span<const T> from) {
  std::vector<T> values(from.size());
  backend.download(std::as_writable_bytes(std::span(values)), std::as_bytes(from));
  return values;
}

// The softmax is taken on the host, so a step waits for the device once, between its two passes.
class Tuner {
 public:
  Tuner(const World& world, Backend& backend, const TrainConfig& config, const Dataset& dataset,
        const LabelledImages& list)
      : world_(world),
        backend_(backend),
        config_(config),
        list_(list),
        sampler_(list.size(), config.batch_size, config.seed),
        slice_(rank_slice(config.batch_size, world.rank(), world.size())),
        idle_(slice_.count == 0),
        views_(std::max<int>(slice_.count, 1)),
        model_(backend, config),
        memory_(backend),
        network_(memory_, model_.layout, views_, config.format.size, false),
        logit_gradient_(
            memory_.array<float>(Use::kLoss, network_.projection_gradient().shape.elements())),
        lr_(memory_.array<float>(Use::kInput, 1)),
        loader_(memory_, dataset,
                {views_, 1, config.format,
                 [this](int64_t step) { return list_.at(positions(step)).images; },
                 [this](int64_t step, int64_t image, int /*view*/, int height, int width) {
                   const RandomStream random(config_.seed, Purpose::kEvaluation,
                                             sampler_.epoch(step), image);
                   return sample_augment_params(config_.views, random, height, width);
                 }}) {
    network_.prepare(backend, views_);
  }

  int64_t bytes() const { return memory_.total_bytes() + model_.memory.total_bytes(); }

  Weights train(EvalContext& context, ReadWarningLog& read_warnings, Weights start) {
    // The encoder's tensors come first. The classifier starts from zeros, so that its first, poor
    // guesses do not wreck the features.
    start.trained.resize(model_.layout.projection.weights.offset);
    start.trained.resize(model_.layout.weight_count);
    start.running.resize(model_.layout.running_count);
    model_.parameters.upload(start);
    model_.optimizer.upload({});

    const int64_t steps = sampler_.steps_per_epoch() * config_.epochs;
    loader_.start(0, steps);
    for (int64_t step = 0; step < steps; ++step) {
      Batch batch;
      world_.sync_errors([&] {
        const Heartbeat::During reading(world_.heartbeat(), Activity::kReadingData);
        batch = loader_.next();
      });
      read_warnings.record(world_, batch.read_warnings);
      const double loss = take_step(*context.device.collectives, batch, step);
      if (!std::isfinite(loss))
        throw AgreedFailure(fmt::format("fine-tuning diverged at step {}. Lower --lr", step + 1));
      context.advance(fmt::format("Fine-tuning: loss {:.4f}, step", loss), step + 1, steps);
    }
    model_.parameters.batches_tracked += steps;
    return model_.parameters.download();
  }

 private:
  // A rank without a share runs the batch's first image, to no effect.
  std::vector<int64_t> positions(int64_t step) const {
    std::vector<int64_t> positions(views_);
    sampler_.indices(step, idle_ ? 0 : slice_.first, positions);
    return positions;
  }

  // Returns the loss over all ranks.
  double take_step(Collectives& collectives, const Batch& batch, int64_t step) {
    const NormGroup group{Scope::kWorld, config_.batch_size,
                          std::min(config_.batch_size, world_.size())};
    const Context context{backend_, collectives, model_.parameters, views_, group, false, idle_};
    backend_.run(config_.format.operation(batch.images, batch.params, network_.views()));
    std::vector<float> logits = download_as_floats(backend_, network_.forward(context));
    std::vector<int32_t> labels = list_.at(positions(step)).labels;
    for (int row = 0; row < views_; ++row) {
      if (idle_ || is_replaced(batch.read_warnings, batch.indices[row])) labels[row] = kNoLabel;
    }
    loader_.release();
    double loss = start_backward(logits, labels);
    upload(backend_, lr_,
           {static_cast<float>(config_.learning_rate(step, sampler_.steps_per_epoch()))});
    world_.all_reduce_sum({&loss, 1});

    const std::span<float> gradients = model_.parameters.gradients;
    GradientBuckets buckets(collectives, gradients, kBucketBytes);
    network_.backward(context, [&](int64_t first_weight) {
      if (group.ranks == world_.size()) buckets.ready_from(first_weight);
    });
    if (idle_) backend_.run(Zero{std::as_writable_bytes(gradients)});
    buckets.finish();
    model_.optimizer.run(gradients, lr_.data());
    return loss;
  }

  // Uploads the gradients of the logits and of the bias. Returns this rank's share of the loss.
  double start_backward(std::vector<float>& logits, std::span<const int32_t> labels) const {
    const Slice place = model_.layout.projection_bias;
    const std::vector bias = download<float>(backend_, place.of(model_.parameters.trained));
    const float scale =
        download<UpdateState>(backend_, {model_.optimizer.state(), 1})[0].loss_scale /
        config_.batch_size;
    std::vector<float> bias_gradient(bias.size());
    double loss = 0;
    for (int row = 0; row < views_; ++row) {
      const std::span own =
          std::span(logits).subspan(row * bias.size(), config_.architecture.projection);
      if (labels[row] == kNoLabel) {
        std::fill(own.begin(), own.end(), 0.0F);
        continue;
      }
      for (size_t i = 0; i < own.size(); ++i) own[i] += bias[i];
      loss += cross_entropy(own, labels[row]);
      for (size_t i = 0; i < own.size(); ++i) {
        own[i] *= scale;
        bias_gradient[i] += own[i];
      }
    }
    upload(backend_, place.of(model_.parameters.gradients), bias_gradient);
    const Tensor& gradient = network_.projection_gradient();
    if (gradient.type == DType::kF32) {
      upload(backend_, {gradient.as<float>(), logits.size()}, logits);
    } else {
      upload(backend_, logit_gradient_, logits);
      backend_.run(Convert{logit_gradient_, gradient});
    }
    return loss / config_.batch_size;
  }

  const World& world_;
  Backend& backend_;
  const TrainConfig& config_;
  const LabelledImages& list_;
  Sampler sampler_;
  BatchSlice slice_;
  bool idle_;
  int views_;
  Model model_;
  Memory memory_;
  Network network_;
  std::span<float> logit_gradient_;
  std::span<float> lr_;
  BatchLoader loader_;
};

}  // namespace

TrainedModel fine_tune(EvalContext& context, const TrainedModel& start, EvalData& data,
                       const LabelledImages& list, int classes, const FineTuningOptions& options,
                       int64_t seed) {
  if (list.size() < 2) throw AgreedInputError("fine-tuning needs at least 2 labelled images");
  const World& world = context.world;
  Backend& backend = *context.device.backend;
  const TrainConfig config = config_of(start, list.size(), classes, options, seed);

  const std::unique_ptr<Backend> tally = std::make_unique<DryRunBackend>(backend.activation_type());
  const int64_t needed =
      world.all_reduce_max(Tuner(world, *tally, config, data.dataset, list).bytes());
  std::optional<Tuner> tuner;
  world.sync_errors([&] {
    if (needed > context.device.free_bytes) {
      throw InputError(fmt::format(
          "fine-tuning on batches of {} needs {} of memory a rank, but {} is free; lower "
          "--batch-size or --image-size, or use more ranks",
          config.batch_size, describe_bytes(needed), describe_bytes(context.device.free_bytes)));
    }
    tuner.emplace(world, backend, config, data.dataset, list);
  });
  TrainedModel tuned{config.architecture, config.format,
                     tuner->train(context, data.read_warnings, start.weights)};
  broadcast(world, tuned.weights);
  tuned.head_is_classifier = true;
  return tuned;
}

LinearClassifier classifier_of(const TrainedModel& tuned) {
  const ModelLayout layout(tuned.architecture);
  const std::span trained(tuned.weights.trained);
  const std::span weights = layout.projection.weights.of(trained);
  const std::span bias = layout.projection_bias.of(trained);
  return {
      tuned.architecture.projection, {weights.begin(), weights.end()}, {bias.begin(), bias.end()}};
}

}  // namespace simclr
