#include "app/cli/commands/encoder_options.h"

#include <fmt/format.h>

#include "app/loader/normalization.h"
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
              "Resize each image to a square of this many pixels per side")
      .by_default("as in training; for external weights the images' size, at most 224");
  options
      .choice("resize", format.resize, kResizeNames,
              "How an image becomes a square: by a centre crop, by black margins, or by stretching")
      .by_default("as in training; for external weights crop");
  declare_normalization(options, format, "as in training; for external RGB weights ImageNet's");
}

TrainedModel EncoderOptions::load(const World& world, Console& console,
                                  const OptionSet& options) const {
  TrainedModel model = load_model_on_root(world, console, from);
  world.broadcast(model.weights);
  if (options.given("image-size")) model.format.size = format.size;
  if (options.given("resize")) model.format.resize = format.resize;
  if (options.given("mean")) model.format.mean = format.mean;
  if (options.given("std")) model.format.stddev = format.stddev;
  return model;
}

void settle_views(const World& world, Console& console, const Dataset& data, TrainedModel& model) {
  constexpr std::string_view kSquares[] = {"centres", "padded images", "squashed images"};
  ViewFormat& format = model.format;
  if (format.size == 0) format.size = usual_view_size(data.format());
  if (const std::optional<Resize> packed = data.spec().pixels.packed_resize;
      packed.value_or(format.resize) != format.resize) {
    console.warn(
        fmt::format("the images were packed with --resize {}, so the encoder's {} has no effect. "
                    "Pack them with that",
                    name_of(*packed, kResizeNames), name_of(format.resize, kResizeNames)));
  }
  settle_normalization(world, data, format);
  const Architecture& architecture = model.architecture;
  console.say(fmt::format("Encoder: {}, width {}, {} features; {} px {}, mean {}, std {}",
                          architecture.name(), architecture.width, architecture.features(),
                          format.size, name_of(format.resize, kSquares), format.mean.text(),
                          format.stddev.text()));
}

}  // namespace simclr
