#include <fmt/core.h>

#include <utility>

#include "app/comm/launch.h"
#include "app/comm/watchdog.h"
#include "app/commands/command.h"
#include "app/commands/job_note.h"
#include "app/options/config_file.h"
#include "app/train/loop.h"
#include "app/train/plan.h"
#include "app/train/profiler.h"
#include "app/train/resume.h"
#include "kernels/cpu/backend.h"

namespace simclr {
namespace {

RunFolder default_folder() {
  const std::filesystem::path runs = "runs";
  const std::optional<std::string> job = environment("SLURM_JOB_ID");
  return job ? RunFolder(runs / ("slurm-" + *job)) : RunFolder::create_new(runs);
}

std::string describe_model(const ModelLayout& layout, const Recipe& recipe) {
  const Architecture& model = layout.architecture;
  return fmt::format("Model: {}, width {}, {} stem, {} head, {:.2f} M parameters, {} px views",
                     name_of(model.depth, kDepthNames), model.width,
                     name_of(model.stem, kStemNames), name_of(model.head, kHeadNames),
                     layout.parameter_count() / 1e6, recipe.format.size);
}

// On the host, and fewer where views are large, so that a picture costs the run nothing.
ContactSheet first_views(const Recipe& recipe, const Dataset& dataset) {
  constexpr int kMostPixels = 1 << 21;
  const int side = recipe.format.size;
  BatchSplit split(recipe, {});
  split.positions.resize(
      std::clamp(kMostPixels / side / side, 1, std::min(recipe.batch_size, kContactSheetImages)));
  return ContactSheet(
      sample_views(*make_cpu_backend(1), dataset, training_batches(recipe, dataset.size(), split)));
}

// A stale copy on one node's own disk has the right name, and often the right size.
void check_same_images(const World& world, const Dataset& dataset) {
  if (world.size(Scope::kNode) == world.size()) return;
  std::string fingerprint;
  world.together([&] {
    if (world.rank(Scope::kNode) == 0) fingerprint = dataset.fingerprint();
  });
  const std::vector<std::string> seen = world.gather(fingerprint);
  const std::vector<std::string> hosts = world.gather(world.host());
  for (size_t rank = 1; rank < seen.size(); ++rank) {
    if (seen[rank].empty() || seen[rank] == seen[0]) continue;
    throw AgreedInputError(
        fmt::format("--data holds other images on {} than on {}; every node must see the same "
                    "files at the same paths",
                    hosts[rank], hosts[0]));
  }
}

class TrainCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    values_.declare(options, [&] {
      options.path("out", values_.out, "DIR", "The run folder; a run that is there is resumed")
          .by_default("a new one under runs/");
    });
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    Watchdog watchdog(world, values_.start_seconds);
    check_seen_by_all(world, values_.data);
    const Dataset dataset = values_.open_data(world, console, options);
    std::optional<TrainedModel> initial = load_initial_model(world, console, options);
    world.together([&] {
      values_.recipe.resolve(options, dataset.format());
      values_.validation.resolve(options, values_.recipe.epochs);
    });
    // The monitor's memory is the device's, so it has to go first.
    Device device;
    const std::unique_ptr<Monitor> monitor =
        values_.validation.data.empty()
            ? nullptr
            : std::make_unique<Monitor>(world, console, values_, dataset);
    Planner planner{world,
                    dataset,
                    Placement::in(world, values_.recipe.sync_bn),
                    values_.tuning,
                    values_.machine.activation_type().value_or(DType::kF32),
                    monitor.get()};
    if (values_.dry_run) return dry_run(console, planner);
    check_same_images(world, dataset);

    device = open_device(world, console, values_.machine, values_.recipe.sync_bn);
    Profiler* profiler = values_.profile ? &add_profiler(device) : nullptr;
    planner.activation_type = device.backend->activation_type();
    // A resumed run may have another batch, so this one is judged only if the folder has no run.
    const auto check_fit = [&] {
      planner.check_fit(values_.recipe, device.free_bytes - bytes_for_saving(world));
    };
    if (!may_resume(world)) world.together(check_fit);

    Start start = open_run(world, console, options, dataset, std::exchange(initial, {}));
    const int64_t steps_per_epoch = start.state.steps_per_epoch;
    const int64_t last_step = steps_per_epoch * values_.recipe.epochs;
    const int64_t end_step =
        values_.max_steps < 0 ? last_step : std::min(values_.max_steps, last_step);
    const int64_t steps_taken = start.state.step;
    if (monitor && start.resumed) monitor->recall(records_.get(), steps_taken);
    const bool owes_validation = monitor && steps_taken == end_step &&
                                 monitor->is_due(steps_taken, steps_per_epoch, end_step);
    if (start.resumed && steps_taken >= end_step && !owes_validation) {
      console.say(fmt::format(
          "The run in {} is already finished, at step {} of {}; {} would take it further.",
          values_.out, steps_taken, last_step,
          steps_taken < last_step ? "a higher --max-steps" : "more --epochs"));
      return leave_job_note("finished", kFinished);
    }
    if (start.resumed) world.together(check_fit);

    std::optional<Model> model;
    world.together([&] {
      model.emplace(*device.backend, values_.recipe);
      model->upload(start.state);
      if (records_)
        records_->begin(steps_taken, write_config(options), state_bytes(values_.recipe),
                        values_.keep);
    });
    start.state.weights = {};
    start.state.optimizer = {};
    console.say("Data: " + dataset.description());
    console.say(describe_model(model->layout, values_.recipe));
    console.say(fmt::format("Job: {} on {}; batch {}, {} an epoch", counted(world.size(), "rank"),
                            device.backend->description(), values_.recipe.batch_size,
                            counted(steps_per_epoch, "step")));
    console.say(start.resumed ? fmt::format("Resuming {} from step {}", values_.out, steps_taken)
                              : "Run folder: " + values_.out);

    IncidentLog incidents(console, dataset);
    const Run run{world,       console,    values_,   *model,       records_.get(),
                  start.state, job_clock_, incidents, monitor.get()};
    std::unique_ptr<Trainer> trainer;
    world.together([&] {
      trainer = std::make_unique<Trainer>(world, device, *model, dataset, values_.recipe,
                                          planner.placement, values_.tuning);
    });
    if (monitor) monitor->prepare(device);
    world.together([&] {
      if (records_ && !start.resumed) records_->log_views(first_views(values_.recipe, dataset));
    });
    watchdog.tighten(values_.stall_seconds, values_.out);
    const LoopEnd end = train(run, *trainer, steps_taken, end_step);
    trainer.reset();  // the activations make room for the copy that is saved
    run.save(end.step);
    run.finish_saving();
    if (profiler != nullptr) console.result(profiler->table());
    return conclude(console, end, last_step, monitor.get());
  }

 private:
  ExitStatus dry_run(Console& console, Planner& planner) const {
    if (values_.machine.precision == Precision::kAuto &&
        values_.machine.device != DeviceChoice::kCpu &&
        (values_.machine.device == DeviceChoice::kCuda || !why_no_gpu())) {
      planner.activation_type = DType::kBF16;
    }
    StepPlan plan;
    planner.world.together([&] { plan = planner.plan(values_.recipe); });
    console.say("Data: " + planner.dataset.description());
    console.say(describe_model(ModelLayout(values_.recipe.architecture), values_.recipe));
    console.say(fmt::format(
        "Computed for batch {} on {}, with {}-bit activations:", values_.recipe.batch_size,
        counted(planner.world.size(), "rank"), 8 * size_of(planner.activation_type)));
    console.result("\n" + plan.describe());
    return kFinished;
  }

  // On the CPU, the copy that is saved in the background takes from the memory of a step.
  int64_t bytes_for_saving(const World& world) const {
    const bool on_cpu = values_.machine.device == DeviceChoice::kCpu || why_no_gpu();
    const bool saves =
        values_.save_every > 0 || values_.save_every_epochs > 0 || values_.save_every_minutes > 0;
    return world.is_root() && on_cpu && saves ? state_bytes(values_.recipe) : 0;
  }

  bool may_resume(const World& world) const {
    bool found = false;
    world.together([&] {
      if (!world.is_root() || (values_.out.empty() && !environment("SLURM_JOB_ID"))) return;
      found =
          !(values_.out.empty() ? default_folder() : RunFolder(values_.out)).checkpoints().empty();
    });
    return world.max(found ? 1 : 0) == 1;
  }

  // A run that has begun can go on when the file has gone.
  std::optional<TrainedModel> load_initial_model(const World& world, Console& console,
                                                 const OptionSet& options) {
    if (values_.init.empty()) return std::nullopt;
    std::error_code ignored;
    const bool gone = world.is_root() && !std::filesystem::exists(values_.init, ignored);
    if (world.max(gone ? 1 : 0) == 1 && may_resume(world)) return std::nullopt;
    return adopt_initial_model(world, console, values_.init, options, values_.recipe);
  }

  // Rank 0 takes the folder and finds the state to start from, and the others get it from there.
  Start open_run(const World& world, Console& console, const OptionSet& options,
                 const Dataset& dataset, const std::optional<TrainedModel>& initial) {
    Start start;
    world.together([&] {
      if (!world.is_root()) return;
      records_ = std::make_unique<RunRecords>(
          values_.out.empty() ? default_folder() : RunFolder(values_.out), console);
      values_.out = records_->folder().path();
      start = find_start(*records_, console, values_, options, dataset, initial);
      start.state.steps_per_epoch = dataset.size() / start.state.recipe.batch_size;
    });
    world.broadcast(values_.out);
    broadcast(world, start.state);
    start.resumed = world.max(start.resumed ? 1 : 0) == 1;
    values_.recipe = start.state.recipe;
    return start;
  }

  ExitStatus conclude(Console& console, const LoopEnd& end, int64_t last_step,
                      const Monitor* monitor) const {
    const std::string saved = fmt::format("step {} of {}, and saved {}", end.step, last_step,
                                          RunFolder(values_.out).checkpoint(end.step).string());
    if (end.outcome == Outcome::kReachedEnd) {
      console.say(fmt::format(
          "{} {}", end.step == last_step ? "Finished at" : "Reached --max-steps at", saved));
      if (monitor != nullptr) monitor->conclude();
      console.say(fmt::format("Next: trainer export --from {} --out encoder.safetensors",
                              shell_quoted(values_.out)));
      return leave_job_note("finished", kFinished);
    }
    const bool timed = end.outcome == Outcome::kOutOfTime;
    console.say(fmt::format("Stopped by {} at {}", timed ? "--max-time" : "a signal", saved));
    console.say(
        fmt::format("To go on, run the same command with --out {}", shell_quoted(values_.out)));
    return leave_job_note(timed ? "out-of-time" : "signalled", kStoppedEarly);
  }

  TrainOptions values_;
  Stopwatch job_clock_;
  std::unique_ptr<RunRecords> records_;
};

}  // namespace

CommandEntry train_command() {
  return {"train", "Pre-train a ResNet with SimCLR (the default command)",
          "  trainer\n"
          "  mpirun -np 2 trainer --data stl10_binary:unlabeled --arch resnet50 --out runs/stl10\n"
          "  srun --mpi=pmix trainer --config configs/stl10-resnet50.toml --data stl10_binary\n",
          make_command<TrainCommand>};
}

}  // namespace simclr
