#include "app/cli/commands/encoder_options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/train/train_config.h"

namespace simclr {

void EncoderOptions::declare_from(OptionSet& options) {
  options
      .path("from", from, "RUN",
            "Encoder to load: a run folder, a checkpoint or a .safetensors file")
      .required();
}

void EncoderOptions::declare_views(OptionSet& options) {
  options.group("Views");
  options
      .number("image-size", format.size, at_least(1, kLargestView),
              "Centre-crop each image to a square and resize it to this many pixels per side")
      .by_default("as in training; for external weights the images' size, at most 224");
  options
      .colour("mean", format.mean, at_least(0, 1),
              "Per-channel mean for normalisation, subtracted from pixels after they are scaled to "
              "0..1")
      .by_default("as in training; for external weights ImageNet's");
  options
      .colour(
          "std", format.stddev, at_least(1e-3, 10),
          "Per-channel standard deviation that pixels are divided by, after --mean is subtracted")
      .by_default("as in training; for external weights ImageNet's");
}

TrainedModel EncoderOptions::load(const World& world, Console& console,
                                  const OptionSet& options) const {
  TrainedModel model = load_model_on_root(world, console, from);
  world.broadcast(model.weights);
  if (options.given("image-size")) model.format.size = format.size;
  if (options.given("mean")) model.format.mean = format.mean;
  if (options.given("std")) model.format.stddev = format.stddev;
  return model;
}

void settle_views(TrainedModel& model, const ImageFormat& data, Console& console) {
  if (model.format.size == 0) model.format.size = usual_view_size(data);
  const Architecture& architecture = model.architecture;
  console.say(fmt::format("Encoder: {}, width {}, {} features; {} px centres, mean {}, std {}",
                          architecture.name(), architecture.width, architecture.features(),
                          model.format.size, fmt::join(model.format.mean, ","),
                          fmt::join(model.format.stddev, ",")));
}

}  // namespace simclr
