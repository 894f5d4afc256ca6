#include "app/cli/commands/encoder_options.h"

#include <fmt/format.h>

#include "app/loader/normalization.h"
#include "app/train/train_config.h"

namespace simclr {

void EncoderOptions::declare_from(OptionSet& options) {
  options
      .path("from", from, "RUN",
            "Encoder to load: a run folder, a checkpoint, a .safetensors file or a Hugging Face "
            "folder")
      .required();
  vit.declare_unseen(options);
  options.at("heads").by_default("as the weights' files say, or else the width / 64");
  options.at("position-resize").by_default("as the weights' files say, or else antialias");
  options.at("norm-eps").by_default("as the weights' files say, or else 1e-06");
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
  declare_normalization(
      options, format,
      "as in training; for external RGB weights as their folder says, or else ImageNet's");
}

TrainedModel EncoderOptions::load(const World& world, Console& console,
                                  const OptionSet& options) const {
  TrainedModel model = load_model_on_root(world, console, from);
  world.broadcast(model.weights);
  world.sync_errors([&] {
    settle_unseen(model, options, vit, console);
    if (!options.given("image-size")) return;
    model.format.size = format.size;
    if (model.architecture.is_vit()) model.architecture.vit.fitted_view_size(format.size, true);
  });
  if (options.given("resize")) model.format.resize = format.resize;
  if (options.given("mean")) model.format.mean = format.mean;
  if (options.given("std")) model.format.stddev = format.stddev;
  return model;
}

void InferenceOptions::declare(OptionSet& options) {
  hardware.declare(options);
  options
      .number("batch-size", pass_images, at_least(1, 65'536),
              "Number of images per forward pass on each rank")
      .by_default("chosen from the image size and the model");
  stall.declare(options);
}

void settle_views(const World& world, Console& console, const Dataset& data, TrainedModel& model) {
  constexpr std::string_view kSquares[] = {"centres", "padded images", "squashed images"};
  ViewFormat& format = model.format;
  const Architecture& architecture = model.architecture;
  const VitConfig& vit = architecture.vit;
  if (format.size == 0) {
    format.size = usual_view_size(data.format());
    if (architecture.is_vit()) format.size = vit.fitted_view_size(format.size, false);
    warn_of_small_views(console, architecture, format.size);
  }
  if (const std::optional<Resize> packed = data.spec().pixels.packed_resize;
      packed.value_or(format.resize) != format.resize) {
    console.warn(
        fmt::format("the images were packed with --resize {}, so the encoder's {} has no effect. "
                    "Pack them with that",
                    name_of(*packed, kResizeNames), name_of(format.resize, kResizeNames)));
  }
  settle_normalization(world, data, format);
  console.say(fmt::format("Encoder: {}, width {}, {} features; {} px {}, mean {}, std {}",
                          architecture.name(), architecture.width, architecture.features(),
                          format.size, name_of(format.resize, kSquares), format.mean.text(),
                          format.stddev.text()));
  if (!architecture.is_vit()) return;
  console.say(fmt::format("ViT: {}, {} px patches, --heads {} --norm-eps {} --position-resize {}",
                          counted(vit.depth, "block"), vit.patch_size, vit.heads, vit.epsilon,
                          name_of(vit.position_resize, kPositionResizeNames)));
}

}  // namespace simclr
