#include "app/train/announce.h"

#include <fmt/format.h>

#include "app/loader/labelled_images.h"
#include "app/nn/network.h"
#include "app/nn/trained_model.h"
#include "io/util/text.h"

namespace simclr {
namespace {

void announce_objective(Console& console, const OptionSet& options, const TrainConfig& config,
                        const Dataset& dataset) {
  const ObjectiveEntry& objective = objective_entry(config.objective);
  for (const Option& option : options.all()) {
    // Another objective's config file has that one's options.
    if (options.given(option.name) && objective.ignores(option.name) &&
        option.source >= options.source("objective"))
      console.warn(
          fmt::format("--{} has no effect with --objective {}", option.name, objective.name));
  }
  if (const ViewOptions& views = config.views; views.local_crops > 0)
    console.say(fmt::format("Multi-crop: {} of {} px beside the two views",
                            counted(views.local_crops, "local crop"), views.local_size));
  if (config.objective == ObjectiveId{}) return;
  std::string line = fmt::format("Objective: {}", objective.name);
  if (config.make_objective()->spec().needs_labels) {
    line +=
        fmt::format(", with labels for {} of {}", labelled_images(dataset.labels().values).size(),
                    counted(dataset.size(), "image"));
  }
  // Another run's config.toml sets all of these.
  for (const auto& [name, usual] : objective.defaults_for(config.architecture.is_vit())) {
    const std::string value = to_text(options.at(name).value());
    line +=
        fmt::format("; --{}{}{}", name, options.at(name).placeholder.empty() ? '=' : ' ', value);
    const bool is_inherited =
        config.inherits_head &&
        is_among(name, {"head-layers", "proj-hidden", "proj-dim", "pred-hidden", "prototypes"});
    if (value != usual && (options.given(name) || is_inherited))
      line += fmt::format(" (its default is {})", usual);
  }
  console.say(line);
}

void announce_freezing(Console& console, const TrainConfig& config) {
  const auto never_trains = [&](std::string_view part, double frozen_epochs) {
    if (frozen_epochs < config.epochs) return false;
    console.warn(fmt::format(
        "--freeze-{0}-epochs {1} covers all of --epochs {2}, so this run never trains the {0}",
        part, frozen_epochs, config.epochs));
    return true;
  };
  never_trains("prototypes", config.freeze_prototypes_epochs);
  if (config.freeze_encoder_epochs == 0 || never_trains("encoder", config.freeze_encoder_epochs))
    return;
  console.say(fmt::format("Only the head trains in the first {} of {}",
                          config.freeze_encoder_epochs, counted(config.epochs, "epoch")));
}

}  // namespace

void announce_model(Console& console, const OptionSet& options, const TrainConfig& config,
                    const Dataset& dataset) {
  const Architecture& model = config.architecture;
  console.say(fmt::format("Model: {}, {} head, {:.2f} M parameters, {} px views", model.describe(),
                          model.head.describe(), parameters_of(model).parameter_count() / 1e6,
                          config.format.size));
  if (config.format.was_measured) {
    console.say(fmt::format("Measured on a sample: --mean {} --std {}", config.format.mean.text(),
                            config.format.stddev.text()));
  }
  if (const AugmentConfig& augment = config.augment; !augment.jitters_colours()) {
    console.say(fmt::format(
        "Jitter: brightness and contrast of each channel, by {} factors; no hue, saturation or "
        "grayscale (--jitter-channels overrides this)",
        name_of(augment.jitter_channels, kJitterChannelsNames)));
  }
  if (options.given("init") && !options.given("image-size"))
    warn_of_small_views(console, model, config.format.size);
  announce_objective(console, options, config, dataset);
  announce_freezing(console, config);
}

}  // namespace simclr
