// The options of a TrainConfig, and which of them a run records.
#include "app/loader/normalization.h"
#include "app/train/train_config.h"

namespace simclr {
namespace {

constexpr std::array<std::string_view, 3> kScopeNames = {"world", "node", "rank"};
constexpr std::array<std::string_view, 4> kOptimizerNames = {"adamw", "adam", "lars", "sgd"};
constexpr std::array<std::string_view, 3> kScalingNames = {"none", "linear", "sqrt"};
constexpr std::array<std::string_view, 2> kScheduleNames = {"cosine", "constant"};
constexpr std::array<std::string_view, 3> kDecayedNames = {"weights", "embeddings", "all"};
constexpr int kLargestProjection = 16384;

void declare_views(OptionSet& options, ViewFormat& format, AugmentConfig& augment,
                   ViewOptions& views) {
  options.group("Views");
  options
      .number("image-size", format.size, at_least(1, kLargestView),
              "Side length in pixels of the square augmented views that the network receives")
      .by_default("the images' shorter side, at most 224");
  options.number("crop-min-scale", augment.crop_min_scale, above(0, 1),
                 "Smallest fraction of the image area that a random resized crop may cover");
  options
      .flag("reduce-jpegs", augment.reduce_jpegs,
            "Decode a JPEG at 1/2, 1/4 or 1/8 scale when its crops still have at least the views' "
            "size. This is faster for large photographs, and changes the views slightly")
      .is_implied = [&augment] { return !augment.reduce_jpegs; };
  options.number("flip-prob", augment.flip_probability, kProbability,
                 "Probability of a random horizontal flip");
  options.number("vflip-prob", augment.vertical_flip_probability, kProbability,
                 "Probability of a random vertical flip");
  options
      .choice("rotate", augment.rotate, kRotateNames,
              "Random rotation of each view: by quarter turns, or by any angle, which leaves the "
              "corners empty")
      .is_implied = [&augment] { return augment.rotate == Rotate::kNone; };
  options.number("jitter-prob", augment.jitter_probability, kProbability,
                 "Probability of applying colour jitter");
  options
      .number("jitter-strength", augment.jitter_strength, at_least(0, 2.5),
              "Strength s of the colour jitter: brightness, contrast and saturation vary by up to "
              "0.8 s, and hue by up to 0.2 s")
      .by_default("1, or 0.5 under 64 px");
  options.number("jitter-saturation", augment.saturation_share, kProbability,
                 "How much saturation varies, as a fraction of what brightness and contrast do");
  options
      .choice("jitter-channels", augment.jitter_channels, kJitterChannelsNames,
              "Jitter three channels as colours (rgb), or only each channel's brightness and "
              "contrast, by separate or shared factors. auto means rgb for RGB data, and separate "
              "for any other")
      .is_implied = [&augment] { return augment.jitter_channels == JitterChannels::kAuto; };
  options.number("gray-prob", augment.gray_probability, kProbability,
                 "Probability of converting an RGB view to grayscale");
  options
      .number("blur-prob", augment.blur_probability, kProbability,
              "Probability of applying a Gaussian blur")
      .by_default("0.5, or 0 under 64 px");
  views.declare(options);
  declare_normalization(options, format);
  options
      .choice("resize", format.resize, kResizeNames,
              "How a whole image becomes a square for validation, eval and embed: by a centre "
              "crop, by black margins, or by stretching")
      .by_default("as the data was packed, or else crop")
      .is_implied = [&format] { return format.resize == Resize::kCrop; };
}

void declare_update(OptionSet& options, TrainConfig& config) {
  options.group("Update");
  options.choice("optimizer", config.optimizer, kOptimizerNames,
                 "Optimizer that updates the weights");
  options
      .number("lr", config.lr, at_least(0), "Peak learning rate, reached at the end of the warm-up")
      .by_default("0.001, or 0.3 for lars and 0.03 for sgd");
  options.choice(
      "lr-scaling", config.lr_scaling, kScalingNames,
      "Multiply the learning rate by batch size / 256 (linear) or by its square root (sqrt)");
  options.number("encoder-lr-scale", config.encoder_lr_scale, at_least(0, 1e6),
                 "The encoder's learning rate as a multiple of the head's");
  options.number("layer-decay", config.layer_decay, kProbability,
                 "Layer-wise learning rate decay: each block of the encoder, and its stem, has "
                 "this multiple of the next one's rate");
  options.number("bias-lr-scale", config.bias_lr_scale, at_least(0, 1e6),
                 "The learning rate of biases and norms as a multiple of the weights'");
  options.number("freeze-encoder-epochs", config.freeze_encoder_epochs, at_least(0, 1e6),
                 "Train only the head for this many epochs, so that a new head's gradients do not "
                 "spoil the weights of --init");
  options
      .number("freeze-prototypes-epochs", config.freeze_prototypes_epochs, at_least(0, 1e6),
              "Keep dino's last layer as it is for this many epochs")
      .by_default("1");
  options.number("momentum", config.momentum, kProbability,
                 "Momentum of the lars and sgd optimizers");
  options.number("weight-decay", config.weight_decay, at_least(0), "Weight decay coefficient");
  options.number("weight-decay-growth", config.weight_decay_growth, at_least(0, 1e6),
                 "Weight decay moves along a cosine to this multiple of its first value");
  options.choice(
      "decay-params", config.decayed, kDecayedNames,
      "What weight decay, and the scaling of lars, apply to: the weights of convolutions and "
      "linear layers, also a ViT's token and position embeddings, or also biases and norms");
  options.number(
      "clip-grad", config.clip_norm, at_least(0),
      "Scale the gradients down whenever their global L2 norm exceeds this; 0 disables it");
  options.flag("clip-each-tensor", config.clips_each_tensor,
               "Apply --clip-grad to each tensor's gradient by itself");
  options.choice("schedule", config.schedule, kScheduleNames,
                 "Learning rate schedule after the warm-up");
  options.number("final-lr-fraction", config.final_lr_fraction, kProbability,
                 "The fraction of the peak learning rate at which the cosine schedule ends");
  options
      .number("warmup-epochs", config.warmup_epochs, at_least(0, 1e6),
              "Length of the linear learning rate warm-up, in epochs")
      .by_default("a tenth of --epochs, at most 10");
}

}  // namespace

void TrainConfig::declare_all(OptionSet& options, bool for_checkpoint) {
  options.group("Model");
  architecture.declare(options, for_checkpoint ? kMostClasses : kLargestProjection, format.size);
  if (for_checkpoint) {
    options.number("input-channels", architecture.channels, at_least(1, kMaxChannels), "")
        .is_implied = [this] { return architecture.channels == 3; };
  }
  options.choice("sync-bn", sync_bn, kScopeNames,
                 "Synchronise batch norm statistics over all ranks (world), within each node, or "
                 "not at all (rank)");
  declare_views(options, format, augment, views);
  options.group("Loss");
  const std::span<const std::string_view> names = objective_names();
  options.choice("objective", objective, names.first(names.size() - (for_checkpoint ? 0 : 1)),
                 "Training objective. " + describe_objectives() + "One of");
  loss.declare(options);
  options.number("batch-size", batch_size, at_least(2, kLargestBatch),
                 "Global batch size: images per step, summed over all ranks. Each image gives two "
                 "augmented views, and any local crops");
  options.number(
      "micro-batch", micro_batch, at_least(0, kLargestBatch),
      "Save memory by gradient caching: process this many images at a time, summed over all ranks. "
      "Batch norm sees one micro-batch and the loss sees the whole batch; 0 disables it");
  declare_update(options, *this);
  options.group("Length");
  options.number("epochs", epochs, at_least(1, 1e6),
                 "Number of epochs (passes over the training data)");
  options.group("Machine");
  options.number("seed", seed, at_least(0),
                 "Random seed for weight initialisation, shuffling, augmentation and every other "
                 "random choice");
}

void TrainConfig::declare(OptionSet& options, bool for_checkpoint) {
  declare_all(options, for_checkpoint);
  TrainConfig plain;
  OptionSet usual;
  plain.declare_all(usual, for_checkpoint);
  for (const std::string_view name : kRareOptions) {
    Option& option = options.at(name);
    option.is_implied = [this, &option, value = usual.at(name).value()] {
      return ignores(option.name) ||
             (option.value() == value && !objective_entry(objective).has_default(option.name));
    };
  }
  options.at("temperature").is_implied = [this] { return ignores("temperature"); };

  // A SimCLR run that does not use these records what version 0.1.0 did.
  const auto is_simclr = [this] { return objective == ObjectiveId{}; };
  const HeadConfig* head = &architecture.head;
  options.at("objective").is_implied = is_simclr;
  options.at("head-layers").is_implied = [=] {
    return is_simclr() && head->layers == head->usual_layers();
  };
  options.at("clip-grad").is_implied = [=, this] { return is_simclr() && clip_norm == 0; };
}

}  // namespace simclr
