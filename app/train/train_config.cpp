#include "app/train/train_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "app/cli/config_file.h"

namespace simclr {
namespace {

constexpr std::array<std::string_view, 3> kScopeNames = {"world", "node", "rank"};
constexpr std::array<std::string_view, 4> kOptimizerNames = {"adamw", "adam", "lars", "sgd"};
constexpr std::array<double, 4> kDefaultLrs = {1e-3, 1e-3, 0.3, 0.03};
constexpr std::array<std::string_view, 3> kScalingNames = {"none", "linear", "sqrt"};
constexpr std::array<std::string_view, 2> kScheduleNames = {"cosine", "constant"};
constexpr int kSmallImage = 64;
constexpr int kUsualView = 224;

void declare_model(OptionSet& options, TrainConfig& config) {
  Architecture& model = config.architecture;
  options.group("Model");
  options.choice("arch", model.depth, kDepthNames, "The encoder");
  options.number("width", model.width, at_least(8, 1024),
                 "Channels of the first stage, a multiple of 8");
  options.choice("stem", model.stem, kStemNames, "7x7 with a pool, or 3x3 (auto: under 64 px)");
  options.choice("head", model.head, kHeadNames, "The projection head");
  options.number("proj-dim", model.projection, at_least(1, 2048), "Size of the projection");
  options.number("proj-hidden", model.hidden, at_least(1, 32768), "Hidden size of the MLP head")
      .by_default("the encoder's features");
  options.choice("sync-bn", config.sync_bn, kScopeNames, "Ranks that share batch norm");
}

void declare_views(OptionSet& options, ViewFormat& format, AugmentConfig& views) {
  options.group("Views");
  options.number("image-size", format.size, at_least(1, kLargestView), "Side of the square views")
      .by_default("the data's shorter side, at most 224");
  options.number("crop-min-scale", views.crop_min_scale, above(0, 1),
                 "Least share of the area in a crop");
  options.number("flip-prob", views.flip_probability, kProbability, "Chance of a horizontal flip");
  options.number("vflip-prob", views.vertical_flip_probability, kProbability,
                 "Chance of a vertical flip");
  options.number("jitter-prob", views.jitter_probability, kProbability, "Chance of colour jitter");
  options
      .number("jitter-strength", views.jitter_strength, at_least(0, 2.5), "Strength of the jitter")
      .by_default("1; 0.5 under 64 px");
  options.number("gray-prob", views.gray_probability, kProbability, "Chance of grayscale");
  options.number("blur-prob", views.blur_probability, kProbability, "Chance of a Gaussian blur")
      .by_default("0.5; 0 under 64 px");
  options.colour("mean", format.mean, at_least(0, 1), "Subtracted from pixels, which are in 0..1");
  options.colour("std", format.stddev, at_least(1e-3, 10), "Divides the pixels after that");
}

void declare_update(OptionSet& options, TrainConfig& config) {
  options.group("Update");
  options.choice("optimizer", config.optimizer, kOptimizerNames, "The update rule");
  options.number("lr", config.lr, at_least(0), "Peak learning rate")
      .by_default("0.001; lars 0.3; sgd 0.03");
  options.choice("lr-scaling", config.lr_scaling, kScalingNames, "Scales the rate by batch / 256");
  options.number("momentum", config.momentum, kProbability, "Of lars and sgd");
  options.number("weight-decay", config.weight_decay, at_least(0),
                 "Not applied to biases and norms");
  options.choice("schedule", config.schedule, kScheduleNames, "The rate after the warm-up");
  options
      .number("warmup-epochs", config.warmup_epochs, at_least(0, 1e6),
              "Length of the linear warm-up")
      .by_default("a tenth of the run, at most 10");
}

// A recipe with options of its own, for writing and comparing.
struct Declared {
  explicit Declared(const TrainConfig& source) : config(source) { config.declare(options); }
  TrainConfig config;
  OptionSet options;
};

}  // namespace

int usual_view_size(const ImageFormat& data) {
  return data.mixed_sizes() ? kUsualView : std::min({data.height, data.width, kUsualView});
}

void TrainConfig::declare(OptionSet& options) {
  declare_model(options, *this);
  declare_views(options, format, views);
  options.group("Loss");
  options.number("temperature", temperature, at_least(1e-4, 1e4), "Of NT-Xent");
  options.number("batch-size", batch_size, at_least(2, kLargestBatch),
                 "Images a step over all ranks; each gives two views");
  options.number(
      "micro-batch", micro_batch, at_least(0, kLargestBatch),
      "Images in memory at once over all ranks, and what batch norm sees; 0 is the whole batch");
  declare_update(options, *this);
  options.group("Length");
  options.number("epochs", epochs, at_least(1, 1e6), "Passes over the data");
  options.group("Machine");
  options.number("seed", seed, at_least(0), "Of every random draw");
}

void TrainConfig::resolve(const OptionSet& options, const ImageFormat& data) {
  if (architecture.width % kChannelMultiple != 0) {
    throw InputError(fmt::format("--width needs a multiple of {}, not {}", kChannelMultiple,
                                 architecture.width));
  }
  if (micro_batch > 0 && sync_bn != Scope::kWorld) {
    throw InputError("--micro-batch decides what batch norm sees, so it needs --sync-bn world");
  }
  if (format.size == 0) format.size = usual_view_size(data);
  const bool small = format.size < kSmallImage;
  if (architecture.stem == Stem::kAuto) architecture.stem = small ? Stem::kCifar : Stem::kImageNet;
  if (architecture.hidden == 0) architecture.hidden = architecture.features();
  if (small && !options.given("jitter-strength")) views.jitter_strength = 0.5;
  if (small && !options.given("blur-prob")) views.blur_probability = 0;
  if (!options.given("lr")) lr = kDefaultLrs[static_cast<int>(optimizer)];
  if (!options.given("warmup-epochs")) warmup_epochs = std::min(epochs / 10.0, 10.0);
}

std::string TrainConfig::to_toml() const { return write_config(Declared(*this).options); }

TrainConfig TrainConfig::from_toml(const std::string& text, const std::string& origin) {
  Declared declared({});
  read_config(declared.options, text, origin);
  declared.config.resolve(declared.options, {});
  return declared.config;
}

std::vector<std::string> TrainConfig::differences_from(const TrainConfig& earlier) const {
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
