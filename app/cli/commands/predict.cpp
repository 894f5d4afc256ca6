#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/encoder_options.h"
#include "app/cli/commands/output_file.h"
#include "app/cli/commands/shared_output.h"
#include "app/eval/linear_classifier.h"
#include "app/eval/loaded_encoder.h"
#include "app/eval/prediction_file.h"
#include "app/loader/data_options.h"
#include "app/runtime/watchdog.h"

namespace simclr {
namespace {

class PredictCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    encoder_.declare_from(options);
    options.at("from").placeholder = "F.safetensors";
    options.at("from").help = "Classifier to load: the file of eval's --out, or its --run-dir";
    declare_data(options, data_, "Images to label").required();
    options
        .path("out", out_, "F.csv",
              "Output table, with each image's name, its label, and a probability per class")
        .required();
    reading_.declare(options);
    options.at("labels").by_default("none, since predicting needs none");
    options.at("max-unreadable").by_default("any number; their rows are marked");
    encoder_.declare_views(options);
    inference_.declare(options);
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    const Watchdog watchdog(world, inference_.stall.seconds);
    world.sync_errors([&] {
      if (world.is_root()) check_output_path(out_, {".csv"}, input_paths(options));
    });
    TrainedModel model = encoder_.load(world, console, options);
    require_classifier(console, model);
    if (!options.given("labels") && !options.given("label-column")) reading_.labels = "none";
    if (!options.given("max-unreadable")) reading_.most_unreadable = kAnyUnreadable;
    reading_.not_finite_is_unreadable = true;
    const Dataset dataset = reading_.open(world, console, data_, model.data);
    check_channels(dataset, "--data", model.architecture.channels);
    world.sync_errors([&] {
      if (!world.is_root()) return;
      check_not_read(out_, dataset, data_, console);
      make_output_folder(out_);
    });
    Device device = open_device(world, console, inference_.hardware);
    announce_data(console, "Data", dataset);
    settle_views(world, console, dataset, model);

    EvalContext context(world, console, device, inference_.hardware);
    const InferenceNetwork encoder =
        load_encoder(context, model, dataset.size(), inference_.pass_images);
    const LinearClassifier classifier(context, head_of(model));
    EvalData data(console, dataset, "Its row is marked");
    FeatureReader reader(context, encoder, model.format, data, all_images(dataset));
    std::optional<PredictionFile> file;
    write_together(world, out_, [&](const std::filesystem::path& temporary) {
      write_on_root(world, [&] { file.emplace(temporary, dataset, model.class_names); });
      reader.stream([&](const FeatureBlock& pass) {
        FeatureBlock logits{pass.first, {}, pass.labels};
        world.sync_errors([&] { logits.values = classifier.logits(pass.values); });
        std::vector<FeatureBlock> all = world.all_gather(std::move(logits));
        write_on_root(world, [&] {
          for (FeatureBlock& block : all) file->add(std::move(block));
        });
      });
      write_on_root(world, [&] { file->close(); });
    });
    if (file) summarise(console, *file, model.class_names, dataset.size());
    return kFinished;
  }

 private:
  // Only rank 0 has the class names.
  void require_classifier(Console& console, TrainedModel& model) const {
    const HeadConfig& head = model.architecture.head;
    if (!model.has_head || !model.head_is_classifier || head.kind != Head::kLinear ||
        head.style != HeadStyle{}) {
      throw AgreedInputError(fmt::format(
          "{} has no classifier. Make one from labelled images with trainer eval --method linear "
          "--out F.safetensors, or with --method finetune",
          encoder_.from));
    }
    if (!model.class_names.empty()) return;
    console.warn(encoder_.from + " has no class names, so its classes are numbered from 0");
    for (int label = 0; label < head.outputs; ++label)
      model.class_names.push_back(std::to_string(label));
  }

  void summarise(Console& console, const PredictionFile& file,
                 std::span<const std::string> class_names, int64_t images) const {
    constexpr size_t kMostListedClasses = 20;
    if (class_names.size() <= kMostListedClasses) {
      console.say(" images  label");
      for (size_t label = 0; label < class_names.size(); ++label)
        console.say(fmt::format("{:7}  {}", file.counts()[label], class_names[label]));
    }
    console.say(fmt::format("Wrote {}: {}", out_, counted(images, "row")));
    if (file.unreadable() == 0) return;
    console.warn(fmt::format("{} could not be read, and {} the label {}",
                             counted(file.unreadable(), "image"),
                             file.unreadable() == 1 ? "has" : "have", PredictionFile::kUnreadable));
  }

  EncoderOptions encoder_;
  std::string data_;
  std::string out_;
  DataOptions reading_;
  InferenceOptions inference_;
};

}  // namespace

CommandEntry predict_command() {
  return {"predict", "Label images with a classifier that eval saved, and write a CSV table",
          "  trainer predict --from classifier.safetensors --data new-scans --out labels.csv\n",
          make_command<PredictCommand>};
}

}  // namespace simclr
