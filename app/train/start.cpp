#include "app/train/start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/loader/normalization.h"
#include "app/nn/initial_model.h"
#include "app/train/train_options.h"

namespace simclr {
namespace {

Weights starting_weights(const TrainConfig& config, const std::optional<TrainedModel>& initial,
                         Console& console) {
  Weights weights = parameters_of(config.architecture).initial_weights(config.seed);
  if (!initial) return weights;
  const bool keeps_head = has_same_head(*initial, config.architecture);
  const bool is_whole = copy_weights(*initial, config.architecture, keeps_head, weights);
  console.say(fmt::format("Starting from the encoder of --init, under {} head; mean {}, std {}",
                          keeps_head ? "its own" : "a new", config.format.mean.text(),
                          config.format.stddev.text()));
  if (keeps_head && !is_whole)
    console.say(config.architecture.head.prototypes > 0 ? "The prototypes are new"
                                                        : "The predictor is new");
  if (!is_whole && config.teacher() && config.freeze_encoder_epochs == 0) {
    console.say(
        "A new head's first gradients can spoil trained features; --freeze-encoder-epochs and "
        "--layer-decay protect them");
  }
  if (const int channels = config.architecture.channels; initial->was_rgb) {
    console.say(fmt::format(
        "Its RGB stem is adapted to {} as timm does: {}", counted(channels, "channel"),
        channels == 1
            ? "the three colours' filters are summed"
            : fmt::format("the colours' filters are repeated, and scaled by 3/{}", channels)));
  }
  return weights;
}

Weights starting_teacher(const TrainConfig& config, const Weights& student, bool has_init) {
  const std::optional<TeacherSpec> spec = config.teacher();
  if (!spec) return {};
  const ParameterStore store = parameters_of(config.architecture.teacher());
  if (!spec->starts_as_copy && !has_init) return store.initial_weights(~config.seed);
  Weights copy = student;
  copy.trained.resize(store.trained_count());
  copy.running.resize(store.running_count());
  return copy;
}

// A run may get more epochs.
void check_same_run(const SavedState& saved, SavedState wanted, const RunFolder& folder) {
  if (saved.config.objective == fine_tuning_objective()) {
    throw InputError(fmt::format(
        "{} holds a run of trainer eval --method finetune, which resumes it; choose a new --out",
        folder.path().string()));
  }
  wanted.config.epochs = std::min(wanted.config.epochs, saved.config.epochs);
  const std::vector<std::string> found = differences(saved, wanted, "--data");
  if (found.empty()) return;
  throw InputError(
      fmt::format("{} holds another run, so it cannot be resumed with {}. Give the earlier values "
                  "(--config {}), or choose a new --out",
                  folder.path().string(), fmt::join(found, ", "), folder.config().string()));
}

}  // namespace

Start find_start(RunRecords& records, Console& console, const TrainConfig& config,
                 const OptionSet& options, const Dataset& dataset,
                 const std::optional<TrainedModel>& initial) {
  SavedState state = new_state(config, {dataset});
  std::optional<SavedState> saved = records.load_newest();
  if (!saved) {
    state.weights = starting_weights(config, initial, console);
    state.teacher = starting_teacher(config, state.weights, initial.has_value());
    return {std::move(state), false};
  }

  if (batch_follows_ranks(options) && state.config.batch_size != saved->config.batch_size) {
    console.say(fmt::format("The batch stays at the {} images that this run started with.",
                            saved->config.batch_size));
    state.config.batch_size = saved->config.batch_size;
  }
  if (!options.given("warmup-epochs")) state.config.warmup_epochs = saved->config.warmup_epochs;
  if (ViewFormat& format = state.config.format;
      format.was_measured && is_nearly_same(format, saved->config.format)) {
    format.mean = saved->config.format.mean;
    format.stddev = saved->config.format.stddev;
  }
  check_same_run(*saved, state, records.folder());
  if (state.config.epochs > saved->config.epochs) {
    console.say(fmt::format(
        "The run grows from {} to {} epochs; the schedule is recomputed for the new length.",
        saved->config.epochs, state.config.epochs));
  }
  saved->config = state.config;
  saved->data_description = state.data_description;
  saved->data_record = state.data_record;
  return {std::move(*saved), true};
}

}  // namespace simclr
