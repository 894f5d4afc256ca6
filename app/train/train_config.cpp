#include "app/train/train_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/cli/config_file.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr std::array<double, 4> kDefaultLrs = {1e-3, 1e-3, 0.3, 0.03};

// An objective's rate and decay are for its own optimizer, and can wreck a run with another. A rate
// or a decay that the user gives is meant as it stands.
bool goes_with_given_option(std::string_view name, const OptionSet& options,
                            bool has_other_optimizer) {
  if (name == "lr-scaling" && options.given("lr")) return true;
  if (name == "weight-decay-growth" && options.given("weight-decay")) return true;
  return has_other_optimizer &&
         is_among(name, {"lr", "lr-scaling", "bias-lr-scale", "weight-decay", "weight-decay-growth",
                         "decay-params", "clip-grad", "clip-each-tensor"});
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

void TrainConfig::take_objective_defaults(const OptionSet& options) {
  const HeadConfig inherited = architecture.head;
  const ObjectiveEntry& entry = objective_entry(objective);
  const Defaults defaults = entry.defaults_for(architecture.is_vit());
  const bool has_other_optimizer = std::ranges::any_of(defaults, [&](const auto& each) {
    return each.first == "optimizer" && options.given("optimizer") &&
           each.second != to_text(options.at("optimizer").value());
  });
  if (!options.given("lr")) lr = kDefaultLrs[static_cast<int>(optimizer)];
  for (const auto& [name, value] : defaults) {
    if (!options.given(name) && !goes_with_given_option(name, options, has_other_optimizer))
      options.at(name).parse(value);
  }

  HeadConfig& head = architecture.head;
  if (inherits_head) {
    const HeadConfig usual = std::exchange(head, inherited);
    if (head.predictor_hidden == 0) head.predictor_hidden = usual.predictor_hidden;
    if (head.prototypes == 0) head.prototypes = usual.prototypes;
  }
  head.style = entry.head;
  if (entry.ignores("pred-hidden")) head.predictor_hidden = 0;
  if (entry.ignores("prototypes")) head.prototypes = 0;
  if (entry.ignores("freeze-prototypes-epochs")) freeze_prototypes_epochs = 0;
}

void TrainConfig::resolve_views(const OptionSet& options) {
  if (format.size < kSmallView) {
    if (!options.given("jitter-strength")) augment.jitter_strength = 0.5;
    if (!options.given("blur-prob")) augment.blur_probability = 0;
  }
  if (views.local_crops == 0) return;
  if (const ObjectiveEntry& entry = objective_entry(objective); !entry.takes_local_crops) {
    throw InputError(fmt::format(
        "--objective {} is defined for two views of an image; --local-crops needs dino, "
        "simclr or dcl. Give --local-crops 0",
        entry.name));
  }
  if (views.local_min_scale > views.local_max_scale) {
    throw InputError(fmt::format("--local-min-scale {} is over --local-max-scale {}",
                                 views.local_min_scale, views.local_max_scale));
  }
  const int unit = architecture.is_vit() ? architecture.vit.patch_size : 1;
  if (!options.given("local-size"))
    views.local_size =
        unit * std::max(static_cast<int>(std::lround(format.size * 3.0 / 7 / unit)), 1);
  if (architecture.is_vit())
    architecture.vit.fitted_view_size(views.local_size, true, "--local-size");
}

void TrainConfig::resolve(const OptionSet& options, const ImageFormat& data) {
  take_objective_defaults(options);
  if (micro_batch > 0 && sync_bn != Scope::kWorld) {
    throw InputError("--micro-batch decides what batch norm sees, so it needs --sync-bn world");
  }
  if (format.size == 0) format.size = usual_view_size(data);
  format.fit(architecture.channels);
  architecture.resolve(options, format.size);
  if (architecture.head.kind == Head::kLinearRelu && architecture.head.style != HeadStyle{}) {
    throw InputError(fmt::format("--objective {} takes --head mlp or linear, but not linear-relu",
                                 objective_entry(objective).name));
  }
  resolve_views(options);
  if (!options.given("warmup-epochs")) warmup_epochs = std::min(epochs / 10.0, 10.0);
}

bool TrainConfig::ignores(std::string_view option) const {
  return objective_entry(objective).ignores(option) ||
         (views.local_crops == 0 &&
          is_among(option, {"local-size", "local-min-scale", "local-max-scale"}));
}

bool TrainConfig::fits_first_format() const {
  const Declared declared(*this);
  return !architecture.is_vit() && architecture.head.style == HeadStyle{} &&
         architecture.channels == 3 && format.resize == Resize::kCrop &&
         augment.rotate == Rotate::kNone && augment.jitter_channels == JitterChannels::kAuto &&
         std::ranges::all_of(kRareOptions, [&](std::string_view name) {
           return declared.options.at(name).is_implied();
         });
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
  if (architecture.is_vit() != earlier.architecture.is_vit())
    return {fmt::format("--arch {} (was {})", architecture.name(), earlier.architecture.name())};
  const Declared now(*this);
  const Declared before(earlier);
  std::vector<std::string> differences;
  for (const Option& option : now.options.all()) {
    const Option::Value was = before.options.at(option.name).value();
    if (option.value() == was || ignores(option.name) || earlier.ignores(option.name)) continue;
    differences.push_back(
        fmt::format("--{} {} (was {})", option.name, to_text(option.value()), to_text(was)));
  }
  return differences;
}

ObjectiveConfig TrainConfig::objective_config() const {
  const HeadConfig& head = architecture.head;
  return {loss, batch_size, head.outputs, format.size, augment, views, head.prototypes, epochs};
}

std::unique_ptr<Objective> TrainConfig::make_objective() const {
  return objective_entry(objective).make(objective_config());
}

}  // namespace simclr
