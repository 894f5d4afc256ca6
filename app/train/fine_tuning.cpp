#include "app/train/fine_tuning.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/nn/initial_model.h"
#include "app/train/plan.h"

namespace simclr {
namespace {

TrainConfig config_of(const TrainedModel& initial, int64_t images, int classes,
                      const FineTuningOptions& options) {
  TrainConfig config{.architecture = initial.architecture,
                     .format = initial.format,
                     .augment = {.crop_min_scale = options.crop_min_scale,
                                 .flip_probability = options.flip_probability,
                                 .rotate = options.rotate,
                                 .jitter_probability = 0,
                                 .gray_probability = 0,
                                 .blur_probability = 0},
                     .objective = fine_tuning_objective(),
                     .batch_size = static_cast<int>(std::min<int64_t>(options.batch_size, images)),
                     .optimizer = OptimizerKind::kAdamW,
                     .lr = options.lr,
                     .weight_decay = options.weight_decay,
                     .warmup_epochs = options.epochs / 10.0,
                     .epochs = options.epochs,
                     .seed = options.seed};
  config.architecture.head = {Head::kLinear, 1, initial.architecture.head.hidden, classes};
  return config;
}

void check_fit(const EvalContext& context, const Subset& data, const TrainConfig& config,
               const StepTuning& tuning) {
  const World& world = context.world;
  const Planner planner{world, data, Placement::in(world, config.sync_bn),
                        tuning.for_device(context.device.gpu.has_value()),
                        context.device.backend->activation_type()};
  const int64_t needed = world.all_reduce_max(planner.plan(config).total_bytes());
  world.sync_errors([&] {
    if (needed <= context.device.free_bytes) return;
    throw InputError(fmt::format(
        "fine-tuning on batches of {} needs {} of memory per rank, but {} is free; lower "
        "--batch-size or --image-size, or use more ranks",
        config.batch_size, describe_bytes(needed), describe_bytes(context.device.free_bytes)));
  });
}

// The classifier starts from zeros, so that its first, poor predictions do not wreck the features.
Start find_start(const TrainedModel& initial, const TrainConfig& config, const Subset& data,
                 RunRecords* records) {
  Weights weights = parameters_of(config.architecture).zeros();
  copy_weights(initial, config.architecture, false, weights);
  if (records == nullptr) return {{.config = config, .weights = std::move(weights)}};

  SavedState state = new_state(config, data, &weights);
  std::optional<SavedState> saved = records->load_newest();
  if (!saved) {
    state.weights = std::move(weights);
    return {std::move(state)};
  }
  if (saved->config.objective != config.objective) {
    throw InputError(fmt::format("{} holds a pre-training run; choose a new --run-dir",
                                 records->folder().path().string()));
  }
  state.config.warmup_epochs = saved->config.warmup_epochs;  // it only follows from --epochs
  const std::vector<std::string> found = differences(*saved, state, "--train-data");
  if (found.empty()) return {std::move(*saved), true};
  throw InputError(fmt::format(
      "{} holds another run, so it cannot be resumed with {}. Give the earlier values, or choose a "
      "new --run-dir",
      records->folder().path().string(), fmt::join(found, ", ")));
}

}  // namespace

TrainedModel fine_tune(EvalContext& context, const TrainedModel& initial, EvalData& data,
                       std::span<const int64_t> images, int classes,
                       const FineTuningOptions& options) {
  if (images.size() < 2) throw AgreedInputError("fine-tuning needs at least 2 labelled images");
  const World& world = context.world;
  const Subset subset{data.dataset, images};
  const TrainConfig config = config_of(initial, subset.size(), classes, options);
  check_fit(context, subset, config, options.tuning);

  const std::string& folder = options.run_folder;
  std::optional<RunRecords> records;
  RunContext run_context{world,       context.console, context.device,   subset, data.read_warnings,
                         options.run, options.tuning,  options.job_clock};
  Start start;
  world.sync_errors([&] {
    if (!world.is_root()) return;
    if (!folder.empty())
      run_context.records = &records.emplace(RunFolder(folder, "--run-dir"), context.console);
    start = find_start(initial, config, subset, run_context.records);
  });
  if (folder.empty()) {
    run_context.after_step = [&](const StepResult& result) {
      context.show_progress("Fine-tuning: step", result.step,
                            subset.size() / config.batch_size * config.epochs,
                            fmt::format("; loss {:.4f}", result.loss()));
    };
  }

  Run run(run_context, std::move(start));
  if (run.nothing_is_left()) {
    context.console.say(fmt::format("The run in {} is already finished.", folder));
  } else {
    run.begin(config.to_toml(), "");
    if (!folder.empty()) context.console.say(run.describe_start(folder));
    const Outcome outcome = run.train();
    if (!folder.empty()) context.console.say(run.describe_end(outcome, folder));
    if (outcome != Outcome::kReachedEnd) throw FineTuningStopped(outcome);
  }
  TrainedModel tuned{config.architecture, config.format, run.weights(), true, true};
  world.broadcast(tuned.weights);
  return tuned;
}

}  // namespace simclr
