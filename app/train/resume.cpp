#include "app/train/resume.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/dataset/spec_json.h"

namespace simclr {
namespace {

void check_same_run(const SavedState& saved, const SavedState& wanted, const RunFolder& folder) {
  TrainConfig config = wanted.config;
  config.epochs = std::min(config.epochs, saved.config.epochs);
  std::vector<std::string> differences = config.differences_from(saved.config);
  if (wanted.data_fingerprint != saved.data_fingerprint) {
    differences.push_back(fmt::format("--data holds other images ({}; was {})",
                                      wanted.data_description, saved.data_description));
  }
  if (differences.empty()) return;
  throw InputError(
      fmt::format("{} holds another run, so it cannot be resumed with {}. Give the earlier values "
                  "(--config {}), or choose a new --out",
                  folder.path().string(), fmt::join(differences, ", "), folder.config().string()));
}

}  // namespace

Start find_start(RunRecords& records, Console& console, const TrainOptions& values,
                 const OptionSet& options, const Dataset& dataset,
                 const std::optional<TrainedModel>& initial) {
  SavedState state{.config = values.config,
                   .data_fingerprint = dataset.fingerprint(),
                   .data_description = dataset.description(),
                   .data_record = to_record(dataset.spec())};
  std::optional<SavedState> saved = records.load_newest();
  if (!saved) {
    state.weights =
        initial ? starting_weights(*initial, state.config, console)
                : initial_weights(ModelLayout(state.config.architecture), state.config.seed);
    return {std::move(state), false};
  }

  if (batch_follows_ranks(options) && state.config.batch_size != saved->config.batch_size) {
    console.say(fmt::format("The batch stays at the {} images that this run started with.",
                            saved->config.batch_size));
    state.config.batch_size = saved->config.batch_size;
  }
  if (!options.given("warmup-epochs")) state.config.warmup_epochs = saved->config.warmup_epochs;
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
