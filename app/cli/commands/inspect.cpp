#include <fmt/format.h>

#include <algorithm>

#include "app/cli/commands/command.h"
#include "app/loader/data_options.h"
#include "app/train/load_model.h"
#include "app/train/saved_state.h"
#include "io/dataset/labels/written_labels.h"
#include "io/run/checkpoint.h"
#include "io/run/model_config.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

constexpr size_t kClassesShown = 20;

void describe_classes(Console& console, const Labels& labels) {
  std::vector<int64_t> counts(labels.class_names.size());
  for (const int32_t label : labels.values) {
    if (label != kNoLabel) ++counts[label];
  }
  const auto shown = static_cast<int32_t>(std::min(counts.size(), kClassesShown));
  const size_t width =
      shown == 0 ? 0
                 : std::max<size_t>(3, fmt::formatted_size("{}", written_label(labels, shown - 1)));
  for (int32_t label = 0; label < shown; ++label) {
    console.say(fmt::format("  class {:<{}}{:>10}  {}", written_label(labels, label), width,
                            counts[label], labels.class_names[label]));
  }
  if (counts.size() > kClassesShown) {
    const auto [fewest, most] = std::minmax_element(counts.begin() + kClassesShown, counts.end());
    console.say(fmt::format("  and {} more, of {} to {} images", counts.size() - kClassesShown,
                            *fewest, *most));
  }
  if (const auto missing = std::count(labels.values.begin(), labels.values.end(), kNoLabel)) {
    console.say(fmt::format("  no label {:>{}}", missing, width + 7));
  }
}

void describe_data(Console& console, const Dataset& dataset) {
  console.say(dataset.description());
  for (const std::string& note : dataset.notes()) console.say(note);
  if (dataset.sizes_may_vary()) {
    console.say(
        fmt::format("Each image has its own size, and crops come from the full image. Up to "
                    "{} may be unreadable.",
                    dataset.most_unreadable()));
  }
  describe_classes(console, dataset.labels());
  console.say("Fingerprint: " + dataset.fingerprint());
}

void describe_network(Console& console, const Architecture& model, bool has_head) {
  console.say(
      fmt::format("Model: {}, {} head", model.describe(), has_head ? model.head.describe() : "no"));
}

void describe_training(Console& console, const TrainingData& data) {
  if (data.legacy_range) console.say("Pixel range: " + to_text(*data.legacy_range));
  if (!data.spec) return;
  for (const std::string& line : describe(*data.spec)) console.say(line);
}

// Loading it checks every checksum.
void describe_checkpoint(Console& console, const fs::path& path, const SavedState& state) {
  console.say(fmt::format("Checkpoint {}: whole, at step {} of {}", path.string(), state.step,
                          state.steps_per_epoch * state.config.epochs));
  describe_network(console, state.config.architecture, true);
  console.say("Data: " + state.data_description);
  describe_training(console, trained_on(state.data_record, path));
  console.say("Fingerprint: " + state.data_fingerprint);
  if (!state.tuning.empty()) console.say("Tuning: the run has a table of GPU kernels");
  console.result("\n" + state.config.to_toml());
}

// False if `path` is not a run folder, a checkpoint or a file of weights.
bool describe_model(Console& console, const fs::path& path) {
  const RunFolder run(path);
  if (is_folder(run.checkpoint_folder()) && path_exists(run.config())) {
    std::vector<fs::path> damaged;
    const std::optional<SavedState> state = load_newest_state(run, console, damaged);
    console.say(fmt::format("Run folder {}: {}", path.string(),
                            counted(std::ssize(run.checkpoints()), "checkpoint")));
    if (state) describe_checkpoint(console, run.checkpoint(state->step), *state);
  } else if (is_file(path) && is_checkpoint(path)) {
    describe_checkpoint(console, path, load_state(path));
  } else if (path.extension() == ".safetensors" || is_file(path / kFolderWeights)) {
    const TrainedModel model = load_model(path, console);
    console.say("Weights " + path.string());
    describe_network(console, model.architecture, model.has_head);
    if (model.format.size > 0) console.say(fmt::format("Views: {} px", model.format.size));
    if (model.data.spec && !model.data.spec->shards.empty()) console.say("Trained on:");
    describe_training(console, model.data);
  } else {
    return false;
  }
  return true;
}

class InspectCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    options
        .path("path", path_, "PATH[:PART]",
              "A data set, a run folder, a checkpoint or a weights file")
        .required()
        .is_positional = true;
    reading_.declare(options);
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& /*options*/) override {
    bool was_model = false;
    world.sync_errors([&] { was_model = world.is_root() && describe_model(console, path_); });
    if (world.all_reduce_max(was_model ? 1 : 0) == 1) return kFinished;
    const Dataset dataset = reading_.open(world, console, path_);
    world.sync_errors([&] {
      if (world.is_root()) describe_data(console, dataset);
    });
    return kFinished;
  }

 private:
  std::string path_;
  DataOptions reading_;
};

}  // namespace

CommandEntry inspect_command() {
  return {"inspect", "Show what a data set or a checkpoint contains, and how it will be read",
          "  trainer inspect scans.h5:/raw/images\n"
          "  trainer inspect photos --labels labels.csv\n"
          "  trainer inspect runs/stl10\n",
          make_command<InspectCommand>};
}

}  // namespace simclr
