#include "app/cli/commands/encoder_options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/train/train_config.h"

namespace simclr {

void EncoderOptions::declare_from(OptionSet& options) {
  options.path("from", from, "RUN", "A run folder, a checkpoint or a .safetensors file").required();
}

void EncoderOptions::declare_views(OptionSet& options) {
  options.group("Views");
  options
      .number("image-size", format.size, at_least(1, kLargestView),
              "Side to which each central square is resized")
      .by_default("the run's; for other weights the data's, at most 224");
  options.colour("mean", format.mean, at_least(0, 1), "Subtracted from pixels, which are in 0..1")
      .by_default("the run's; for other weights ImageNet's");
  options.colour("std", format.stddev, at_least(1e-3, 10), "Divides the pixels after that")
      .by_default("likewise");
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
