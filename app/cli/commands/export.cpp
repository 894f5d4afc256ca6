#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/encoder_options.h"
#include "app/cli/commands/output_file.h"
#include "app/onnx/export.h"

namespace simclr {
namespace {

class ExportCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    encoder_.declare_from(options);
    options
        .path("out", out_, "FILE",
              "Output file: the weights for PyTorch (.safetensors), or the whole model (.onnx)")
        .required();
    options.flag("with-head", with_head_,
                 "Export the projection head, or a classifier, as well as the encoder. An ONNX "
                 "file has the classifier in any case");
    encoder_.declare_views(options);
    options.flag("dynamic-size", dynamic_size_,
                 "Let a ResNet's ONNX file take images of any height and width");
    reword_views(options);
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    world.sync_errors([&] {
      if (!world.is_root()) return;
      check_options();
      check_output_file(out_, {".safetensors", ".onnx"}, input_paths(options));
    });
    TrainedModel model = encoder_.load(world, console, options);
    world.sync_errors([&] {
      if (!world.is_root()) return;
      model.format.fit(model.architecture.channels);
      if (with_head_ && !model.has_head)
        throw InputError(
            fmt::format("{} has no projection head; leave out --with-head", encoder_.from));
      is_onnx() ? write_onnx(std::move(model), console) : write_weights(model, console);
    });
    return kFinished;
  }

 private:
  // This command sees no images.
  static void reword_views(OptionSet& options) {
    Option& size = options.at("image-size");
    size.help = "Side length in pixels of the images that the exported model takes";
    size.by_default(
        "as in training; for external weights in ONNX any for a ResNet, and a ViT's own, at most "
        "224");
    options.at("mean").help =
        "Mean for normalisation, subtracted from pixels after they are scaled to 0..1: a number "
        "for each channel, or one for all";
  }

  bool is_onnx() const { return std::filesystem::path(out_).extension() == ".onnx"; }

  void check_options() const {
    if (encoder_.format.mean.is_auto() || encoder_.format.stddev.is_auto()) {
      throw InputError(
          "export has no images to measure --mean or --std on; give the numbers, which embed "
          "prints for auto");
    }
    if (dynamic_size_ && !is_onnx())
      throw InputError("--dynamic-size is for an --out that ends in .onnx; leave it out");
  }

  void write_weights(const TrainedModel& model, Console& console) const {
    export_model(out_, model, with_head_);
    console.say(fmt::format("Wrote {}: {}", out_, model.architecture.describe()));
    if (model.architecture.is_vit())
      console.say("In timm: " + timm_constructor(model.architecture));
  }

  void write_onnx(TrainedModel model, Console& console) const {
    const Architecture architecture = model.architecture;
    const VitConfig& vit = architecture.vit;
    int& size = model.format.size;
    if (architecture.is_vit() && dynamic_size_) {
      throw InputError(
          "--dynamic-size is for ResNets. A ViT's ONNX file has the position embeddings of one "
          "size; choose that with --image-size");
    }
    if (architecture.is_vit() && size == 0)
      size = std::min(vit.position_grid * vit.patch_size, kUsualView);
    if (architecture.is_vit()) size = vit.fitted_view_size(size, false);
    const OnnxOptions options{.with_head = with_head_, .dynamic_size = dynamic_size_ || size == 0};
    const std::string signature = export_onnx(out_, std::move(model), options);
    console.say(fmt::format("Wrote {}: {}", out_, architecture.describe()));
    console.say(signature);
  }

  EncoderOptions encoder_;
  std::string out_;
  bool with_head_ = false;
  bool dynamic_size_ = false;
};

}  // namespace

CommandEntry export_command() {
  return {"export",
          "Export a model as ONNX, or as a .safetensors file with torchvision's or timm's tensor "
          "names",
          "  trainer export --from runs/stl10 --out encoder.safetensors\n"
          "  trainer export --from classifier.safetensors --out classifier.onnx\n",
          make_command<ExportCommand>};
}

}  // namespace simclr
