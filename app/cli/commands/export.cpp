#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/output_file.h"
#include "app/train/load_model.h"

namespace simclr {
namespace {

class ExportCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    options
        .path("from", from_, "RUN",
              "Encoder to load: a run folder, a checkpoint or a .safetensors file")
        .required();
    options.path("out", out_, "F.safetensors", "Output file for the weights").required();
    options.flag("with-head", with_head_,
                 "Export the projection head, or a fine-tuned classifier, as well as the encoder");
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    world.sync_errors([&] {
      if (!world.is_root()) return;
      check_output_file(out_, {".safetensors"}, input_paths(options));
      const TrainedModel model = load_model(from_, console);
      if (with_head_ && !model.has_head)
        throw InputError(fmt::format("{} has no projection head; leave out --with-head", from_));
      export_model(out_, model, with_head_);
      console.say(fmt::format("Wrote {}: {}", out_, model.architecture.describe()));
    });
    return kFinished;
  }

 private:
  std::string from_;
  std::string out_;
  bool with_head_ = false;
};

}  // namespace

CommandEntry export_command() {
  return {"export", "Export a run's weights as a .safetensors file with torchvision's tensor names",
          "  trainer export --from runs/stl10 --out encoder.safetensors\n",
          make_command<ExportCommand>};
}

}  // namespace simclr
