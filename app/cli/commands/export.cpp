#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/encoder_options.h"
#include "app/cli/commands/output_file.h"

namespace simclr {
namespace {

class ExportCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    encoder_.declare_from(options);
    options.path("out", out_, "F.safetensors", "Output file for the weights").required();
    options.flag("with-head", with_head_,
                 "Export the projection head, or a fine-tuned classifier, as well as the encoder");
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    world.sync_errors([&] {
      if (!world.is_root()) return;
      check_output_file(out_, {".safetensors"}, input_paths(options));
      TrainedModel model = load_model(encoder_.from, console);
      settle_unseen(model, options, encoder_.vit, console);
      if (with_head_ && !model.has_head)
        throw InputError(
            fmt::format("{} has no projection head; leave out --with-head", encoder_.from));
      export_model(out_, model, with_head_);
      console.say(fmt::format("Wrote {}: {}", out_, model.architecture.describe()));
      if (model.architecture.is_vit())
        console.say("In timm: " + timm_constructor(model.architecture));
    });
    return kFinished;
  }

 private:
  EncoderOptions encoder_;
  std::string out_;
  bool with_head_ = false;
};

}  // namespace

CommandEntry export_command() {
  return {"export",
          "Export a run's weights as a .safetensors file with torchvision's or timm's tensor names",
          "  trainer export --from runs/stl10 --out encoder.safetensors\n",
          make_command<ExportCommand>};
}

}  // namespace simclr
