#include <fmt/format.h>

#include <algorithm>

#include "app/cli/commands/command.h"
#include "app/cli/commands/encoder_options.h"
#include "app/cli/commands/output_file.h"
#include "app/cli/commands/shared_output.h"
#include "app/eval/feature_file.h"
#include "app/eval/feature_reader.h"
#include "app/eval/loaded_encoder.h"
#include "app/loader/data_options.h"
#include "app/runtime/watchdog.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

class EmbedCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    encoder_.declare_from(options);
    declare_data(options, data_, "Images to embed").required();
    options
        .path("out", out_, "FILE",
              "Output file for the features, in HDF5 (.h5) or NumPy (.npy) format")
        .required();
    reading_.declare(options);
    encoder_.declare_views(options);
    inference_.declare(options);
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    const Watchdog watchdog(world, inference_.stall.seconds);
    world.sync_errors([&] {
      if (world.is_root()) check_outputs(input_paths(options));
    });
    TrainedModel model = encoder_.load(world, console, options);
    const Dataset dataset = reading_.open(world, console, data_, model.data);
    check_channels(dataset, "--data", model.architecture.channels);
    world.sync_errors([&] {
      if (!world.is_root()) return;
      check_not_read(out_, dataset, data_, console);
      for (const fs::path& path : FeatureFile::companions(out_))
        check_not_read(path, dataset, data_, console);
      make_output_folder(out_);
    });
    Device device = open_device(world, console, inference_.hardware);
    announce_data(console, "Data", dataset);
    settle_views(world, console, dataset, model);

    EvalContext context(world, console, device, inference_.hardware);
    const InferenceNetwork encoder =
        load_encoder(context, model, dataset.size(), inference_.pass_images);
    EvalData data(console, dataset);
    FeatureReader reader(context, encoder, model.format, data, all_images(dataset));

    const Stopwatch clock;
    write_together(world, out_,
                   [&](const fs::path& temporary) { write(world, reader, dataset, temporary); });
    console.say(fmt::format("Wrote {}: {} x {} features, at {:.1f} images/s with {} on {}", out_,
                            dataset.size(), reader.width(), dataset.size() / clock.seconds(),
                            counted(world.size(), "rank"), device.backend->description()));
    world.sync_errors([&] {
      if (world.is_root()) mention_companions(console);
    });
    return kFinished;
  }

 private:
  void check_outputs(const std::vector<std::string>& inputs) const {
    check_output_path(out_, {".h5", ".hdf5", ".npy"}, inputs);
    for (const fs::path& path : FeatureFile::companions(out_))
      check_output_path(path, {".npy"}, inputs);
  }

  void write(const World& world, FeatureReader& reader, const Dataset& dataset,
             const fs::path& temporary) {
    const int64_t width = reader.width();
    std::unique_ptr<FeatureFile> file;
    write_on_root(world,
                  [&] { file = FeatureFile::create(out_, temporary, dataset, reader.width()); });
    reader.stream([&](const FeatureBlock& pass) {
      FeatureBlock own = pass;
      for (int row = 0; row < pass.rows(); ++row) {
        if (pass.labels[row] == kNoLabel) std::fill_n(&own.values[row * width], width, NAN);
      }
      const std::vector<FeatureBlock> blocks = world.all_gather(std::move(own));
      write_on_root(world, [&] {
        for (const FeatureBlock& block : blocks) {
          if (block.rows() > 0) file->write(block.first, block.values);
        }
      });
    });
    write_on_root(world, [&] { written_ = file->finish(); });
  }

  void mention_companions(Console& console) const {
    for (const fs::path& path : FeatureFile::companions(out_)) {
      if (std::find(written_.begin(), written_.end(), path) != written_.end()) {
        console.say("Wrote " + path.string());
      } else if (path_exists(path)) {
        console.warn(path.string() + " is older, and does not describe these features");
      }
    }
  }

  EncoderOptions encoder_;
  std::string data_;
  std::string out_;
  DataOptions reading_;
  InferenceOptions inference_;
  std::vector<fs::path> written_;
};

}  // namespace

CommandEntry embed_command() {
  return {"embed", "Compute the encoder's feature vector for every image and write them to a file",
          "  trainer embed --from runs/stl10 --data stl10_binary:test --out features.h5\n"
          "  trainer embed --from resnet50.safetensors --data photos --out features.npy\n",
          make_command<EmbedCommand>};
}

}  // namespace simclr
