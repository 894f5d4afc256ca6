#include "app/train/train_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "app/cli/config_file.h"
#include "app/loader/normalization.h"

namespace simclr {
namespace {

constexpr std::array<std::string_view, 3> kScopeNames = {"world", "node", "rank"};
constexpr std::array<std::string_view, 4> kOptimizerNames = {"adamw", "adam", "lars", "sgd"};
constexpr std::array<double, 4> kDefaultLrs = {1e-3, 1e-3, 0.3, 0.03};
constexpr std::array<std::string_view, 3> kScalingNames = {"none", "linear", "sqrt"};
constexpr std::array<std::string_view, 2> kScheduleNames = {"cosine", "constant"};
constexpr int kSmallImage = 64;
constexpr int kUsualView = 224;
constexpr int kLargestProjection = 2048;

void declare_views(OptionSet& options, ViewFormat& format, AugmentConfig& augment) {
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
  options.number("momentum", config.momentum, kProbability,
                 "Momentum of the lars and sgd optimizers");
  options.number("weight-decay", config.weight_decay, at_least(0),
                 "Weight decay coefficient. It is not applied to biases or batch norm parameters");
  options.number(
      "clip-grad", config.clip_norm, at_least(0),
      "Scale the gradients down whenever their global L2 norm exceeds this; 0 disables it");
  options.choice("schedule", config.schedule, kScheduleNames,
                 "Learning rate schedule after the warm-up");
  options
      .number("warmup-epochs", config.warmup_epochs, at_least(0, 1e6),
              "Length of the linear learning rate warm-up, in epochs")
      .by_default("a tenth of --epochs, at most 10");
}

// A configuration with options of its own, for writing and comparing.
struct Declared {
  explicit Declared(const TrainConfig& source) : config(source) { config.declare(options, true); }
  TrainConfig config;
  OptionSet options;
};

}  // namespace

int usual_view_size(const ImageFormat& data) {
  return data.mixed_sizes() ? kUsualView : std::min({data.height, data.width, kUsualView});
}

void TrainConfig::declare(OptionSet& options, bool for_checkpoint) {
  options.group("Model");
  architecture.declare(options, for_checkpoint ? kMostClasses : kLargestProjection);
  if (for_checkpoint) {
    options.number("input-channels", architecture.channels, at_least(1, kMaxChannels), "")
        .is_implied = [this] { return architecture.channels == 3; };
  }
  options.choice("sync-bn", sync_bn, kScopeNames,
                 "Synchronise batch norm statistics over all ranks (world), within each node, or "
                 "not at all (rank)");
  declare_views(options, format, augment);
  options.group("Loss");
  const std::span<const std::string_view> names = objective_names();
  options.choice("objective", objective, names.first(names.size() - (for_checkpoint ? 0 : 1)),
                 "Training objective. " + describe_objectives() + "One of");
  loss.declare(options);
  options.number("batch-size", batch_size, at_least(2, kLargestBatch),
                 "Global batch size: images per step, summed over all ranks. Each image gives two "
                 "augmented views");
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

  // A SimCLR run that does not use these records what version 0.1.0 did.
  const auto is_simclr = [this] { return objective == ObjectiveId{}; };
  const HeadConfig* head = &architecture.head;
  options.at("objective").is_implied = is_simclr;
  options.at("head-layers").is_implied = [=] {
    return is_simclr() && head->layers == head->usual_layers();
  };
  options.at("clip-grad").is_implied = [=, this] { return is_simclr() && clip_norm == 0; };
}

void TrainConfig::resolve(const OptionSet& options, const ImageFormat& data) {
  const auto& defaults = objective_entry(objective).defaults;
  for (const auto& [name, value] : defaults) {
    if (!options.given(name)) options.at(name).parse(value);
  }
  const auto is_open = [&](std::string_view name) {
    return !options.given(name) &&
           std::ranges::none_of(defaults, [&](const auto& each) { return each.first == name; });
  };
  if (micro_batch > 0 && sync_bn != Scope::kWorld) {
    throw InputError("--micro-batch decides what batch norm sees, so it needs --sync-bn world");
  }
  if (format.size == 0) format.size = usual_view_size(data);
  format.fit(architecture.channels);
  const bool small = format.size < kSmallImage;
  architecture.resolve(options, small);
  if (small && is_open("jitter-strength")) augment.jitter_strength = 0.5;
  if (small && is_open("blur-prob")) augment.blur_probability = 0;
  if (is_open("lr")) lr = kDefaultLrs[static_cast<int>(optimizer)];
  if (is_open("warmup-epochs")) warmup_epochs = std::min(epochs / 10.0, 10.0);
}

bool TrainConfig::fits_first_format() const {
  return architecture.channels == 3 && format.resize == Resize::kCrop &&
         augment.rotate == Rotate::kNone && augment.jitter_channels == JitterChannels::kAuto;
}

std::string TrainConfig::to_toml() const { return write_config(Declared(*this).options); }

TrainConfig TrainConfig::from_toml(const std::string& text, const std::string& origin) {
  Declared declared({});
  read_config(declared.options, text, origin);
  declared.config.resolve(declared.options, {});
  return declared.config;
}

std::vector<std::string> TrainConfig::differences_from(const TrainConfig& earlier) const {
  if (architecture.channels != earlier.architecture.channels) {
    return {fmt::format("--channels that give {} (was {})", architecture.channels,
                        earlier.architecture.channels)};
  }
  const Declared now(*this);
  const Declared before(earlier);
  std::vector<std::string> differences;
  for (const Option& option : now.options.all()) {
    const Option::Value was = before.options.at(option.name).value();
    if (option.value() == was) continue;
    differences.push_back(
        fmt::format("--{} {} (was {})", option.name, to_text(option.value()), to_text(was)));
  }
  return differences;
}

std::unique_ptr<Objective> TrainConfig::make_objective() const {
  return objective_entry(objective).make(
      {loss, batch_size, architecture.head.outputs, format.size, augment});
}

StepScalars TrainConfig::scalars(const Objective& scheduled, int64_t steps_taken,
                                 int64_t steps_per_epoch) const {
  StepScalars scalars{{static_cast<float>(learning_rate(steps_taken, steps_per_epoch)),
                       static_cast<float>(weight_decay)}};
  scheduled.schedule(
      static_cast<double>(steps_taken) / static_cast<double>(steps_per_epoch) / epochs, scalars);
  return scalars;
}

double TrainConfig::learning_rate(int64_t steps_taken, int64_t steps_per_epoch) const {
  double peak = lr;
  if (lr_scaling == LrScaling::kLinear) peak *= batch_size / 256.0;
  if (lr_scaling == LrScaling::kSqrt) peak *= std::sqrt(batch_size / 256.0);
  const auto step = static_cast<double>(steps_taken);
  const double warmup = std::round(warmup_epochs * steps_per_epoch);
  if (step < warmup) return peak * (step + 1) / warmup;
  if (schedule == Schedule::kConstant) return peak;
  const double progress =
      (step - warmup) / (static_cast<double>(epochs) * steps_per_epoch - warmup);
  return peak * 0.5 * (1 + std::cos(std::numbers::pi * progress));
}

}  // namespace simclr
