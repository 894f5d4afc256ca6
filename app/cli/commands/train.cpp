#include <fmt/format.h>

#include <algorithm>

#include "app/cli/commands/command.h"
#include "app/cli/commands/job_note.h"
#include "app/cli/commands/output_file.h"
#include "app/cli/config_file.h"
#include "app/runtime/launch.h"
#include "app/runtime/profiler.h"
#include "app/runtime/stop_signals.h"
#include "app/runtime/watchdog.h"
#include "app/train/loop.h"
#include "app/train/plan.h"
#include "app/train/recorded_out.h"
#include "app/train/resume.h"
#include "io/util/file_system.h"
#include "kernels/cpu/backend.h"

namespace simclr {
namespace {

constexpr const char* kRuns = "runs";

// The folder that --out or Slurm's job id names. Without either, a run gets a new one.
std::optional<RunFolder> named_folder(const std::string& out) {
  if (!out.empty()) return RunFolder(out);
  const std::optional<std::string> job = environment("SLURM_JOB_ID");
  if (!job) return std::nullopt;
  return RunFolder(std::filesystem::path(kRuns) / ("slurm-" + *job));
}

std::string describe_model(const TrainConfig& config) {
  const ModelLayout layout(config.architecture);
  const Architecture& model = config.architecture;
  return fmt::format("Model: {}, width {}, {} stem, {} head, {:.2f} M parameters, {} px views",
                     name_of(model.depth, kDepthNames), model.width,
                     name_of(model.stem, kStemNames), name_of(model.head, kHeadNames),
                     layout.parameter_count() / 1e6, config.format.size);
}

// On the host, and fewer where views are large, so that a picture costs the run nothing.
ContactSheet first_views(const TrainConfig& config, const Dataset& dataset) {
  constexpr int kMostPixels = 1 << 21;
  const int side = config.format.size;
  BatchSplit split(config, {});
  split.positions.resize(
      std::clamp(kMostPixels / side / side, 1, std::min(config.batch_size, kContactSheetImages)));
  return ContactSheet(
      sample_views(*make_cpu_backend(1), dataset, training_batches(config, dataset.size(), split)));
}

// A stale copy on one node's own disk has the right name, and often the right size.
void check_same_images(const World& world, const Dataset& dataset) {
  if (world.size(Scope::kNode) == world.size()) return;
  std::string fingerprint;
  world.sync_errors([&] {
    if (world.rank(Scope::kNode) == 0) fingerprint = dataset.fingerprint();
  });
  const std::vector<std::string> seen = world.all_gather(fingerprint);
  const std::vector<std::string> hosts = world.all_gather(world.host());
  for (size_t rank = 1; rank < seen.size(); ++rank) {
    if (seen[rank].empty() || seen[rank] == seen[0]) continue;
    throw AgreedInputError(
        fmt::format("--data holds other images on {} than on {}; every node must see the same "
                    "files at the same paths",
                    hosts[rank], hosts[0]));
  }
}

// One start of the program, which takes a run from where it stands to its end or to a stop. All
// ranks go through it together.
class Job {
 public:
  // Opens the data, and settles the options that depend on it.
  Job(const World& world, Console& console, const OptionSet& options, TrainOptions& values)
      : world_(world),
        console_(console),
        options_(options),
        values_(values),
        watchdog_(world, values.start_seconds),
        initial_(load_initial_model()),
        dataset_(open_data()),
        placement_(Placement::in(world, values.config.sync_bn)) {
    if (initial_) adopt_initial_model(*initial_, values.init, options, values.config);
    world.sync_errors([&] {
      values.config.resolve(options, dataset_.format());
      values.validation.resolve(options, values.config.epochs);
    });
    if (!values.validation.data.empty())
      monitor_ = std::make_unique<Monitor>(world, console, values, dataset_);
  }

  // `template_path` is what settle_recorded_out() gave.
  ExitStatus run(Stopwatch job_clock, const std::string& template_path) {
    check_same_images(world_, dataset_);
    device_ = open_device(world_, console_, values_.hardware,
                          {.norm_scope = values_.config.sync_bn,
                           .bf16_gradients = values_.tuning.wire == Wire::kBF16,
                           .graphs = !values_.tuning.eager && !values_.profile});
    Profiler* profiler = values_.profile ? &add_profiler(device_) : nullptr;
    // A resumed run may have another batch, so this one is judged only if the folder has no run.
    if (!may_resume()) check_fit();
    open_run(template_path);
    if (start_.resumed && nothing_is_left()) return conclude_at_once();
    if (start_.resumed) check_fit();

    catch_stop_signals();
    begin();
    announce();
    ReadWarningLog read_warnings(console_, dataset_);
    const Run run{world_,       console_,  values_,       *model_,       records_.get(),
                  start_.state, job_clock, read_warnings, monitor_.get()};
    const LoopEnd end = take_steps(run);
    run.save(end.step);
    run.finish_saving();
    world_.sync_errors([&] {
      if (records_) records_->close();
    });
    if (profiler != nullptr) console_.result(profiler->table());
    return conclude(end);
  }

  ExitStatus dry_run() const {
    const DeviceOptions& hardware = values_.hardware;
    const bool on_gpu = hardware.device == DeviceChoice::kCuda || !computes_on_cpu();
    const DType type = hardware.activation_type().value_or(on_gpu ? DType::kBF16 : DType::kF32);
    StepPlan plan;
    world_.sync_errors([&] { plan = planner(type).plan(values_.config); });
    announce_data(console_, "Data", dataset_);
    console_.say(describe_model(values_.config));
    console_.say(fmt::format(
        "Computed for batch {} on {}, with {}-bit activations:", values_.config.batch_size,
        counted(world_.size(), "rank"), 8 * size_of(type)));
    console_.result("\n" + plan.describe());
    return kFinished;
  }

 private:
  Dataset open_data() {
    check_seen_by_all(world_, values_.data);
    TrainingData training;
    world_.sync_errors([&] {
      if (!world_.is_root()) return;
      if (const auto folder = named_folder(values_.out)) training = resumed_data(*folder);
      if (!training.resumed && initial_) training = initial_->data;
    });
    const bool has_legacy_range = training.resumed && training.legacy_range;
    Dataset dataset = values_.open_data(world_, console_, options_, std::move(training));
    // Until the next checkpoint only config.toml has it, and that is written anew.
    if (const PixelSpec& pixels = dataset.spec().pixels;
        has_legacy_range && pixels.origin == RangeOrigin::kRun)
      values_.reading.pixel_range = to_text(pixels.range);
    return dataset;
  }

  // A run that has begun can go on when the file has gone.
  std::optional<TrainedModel> load_initial_model() {
    if (values_.init.empty()) return std::nullopt;
    bool gone = false;
    world_.sync_errors([&] { gone = world_.is_root() && !path_exists(values_.init); });
    if (world_.all_reduce_max(gone ? 1 : 0) == 1 && may_resume()) return std::nullopt;
    return load_model_on_root(world_, console_, values_.init);
  }

  bool may_resume() const {
    bool found = false;
    world_.sync_errors([&] {
      if (!world_.is_root()) return;
      const std::optional<RunFolder> folder = named_folder(values_.out);
      found = folder && !folder->checkpoints().empty();
    });
    return world_.all_reduce_max(found ? 1 : 0) == 1;
  }

  bool computes_on_cpu() const {
    return values_.hardware.device == DeviceChoice::kCpu || why_no_gpu();
  }

  Planner planner(DType activation_type) const {
    return {world_, dataset_, placement_, values_.tuning, activation_type, monitor_.get()};
  }

  void check_fit() const {
    world_.sync_errors([&] {
      // On the CPU, the copy that is saved in the background takes from the memory of a step.
      const bool saves =
          values_.save_every > 0 || values_.save_every_epochs > 0 || values_.save_every_minutes > 0;
      const int64_t for_saving =
          world_.is_root() && saves && computes_on_cpu() ? state_bytes(values_.config) : 0;
      planner(device_.backend->activation_type())
          .check_fit(values_.config, device_.free_bytes - for_saving);
    });
  }

  // Rank 0 takes the folder and finds the state to start from, and the others get it from there.
  void open_run(const std::string& template_path) {
    world_.sync_errors([&] {
      if (!world_.is_root()) return;
      const std::optional<RunFolder> folder = named_folder(values_.out);
      const std::filesystem::path place =
          folder ? folder->path() : std::filesystem::path(kRuns) / "new";
      check_run_not_read(place, dataset_, values_.data, console_);
      if (monitor_)
        check_run_not_read(place, monitor_->dataset(), values_.validation.data, console_);
      records_ =
          std::make_unique<RunRecords>(folder ? *folder : RunFolder::create_new(kRuns), console_);
      values_.out = records_->folder().path();
      leave_run_folder_note(values_.out);
      if (!template_path.empty()) note_template(records_->folder(), template_path);
      start_ = find_start(*records_, console_, values_, options_, dataset_, initial_);
      start_.state.steps_per_epoch = dataset_.size() / start_.state.config.batch_size;
    });
    initial_.reset();
    world_.broadcast(values_.out);
    broadcast(world_, start_.state);
    start_.resumed = world_.all_reduce_max(start_.resumed ? 1 : 0) == 1;
    values_.config = start_.state.config;
    if (monitor_ && start_.resumed) monitor_->recall(records_.get(), start_.state.step);
  }

  // Of the run, and of this job.
  int64_t last_step() const { return start_.state.steps_per_epoch * values_.config.epochs; }
  int64_t end_step() const {
    return values_.max_steps < 0 ? last_step() : std::min(values_.max_steps, last_step());
  }

  // A job that was stopped after its last step may still owe that step's validation.
  bool nothing_is_left() const {
    const int64_t step = start_.state.step;
    if (step != end_step()) return step > end_step();
    return !monitor_ || !monitor_->is_due(step, start_.state.steps_per_epoch, end_step());
  }

  // Moves the state to the device, and makes the folder this job's to write in.
  void begin() {
    world_.sync_errors([&] {
      model_.emplace(*device_.backend, values_.config);
      model_->upload(start_.state);
      if (!records_) return;
      records_->begin(start_.state.step, write_config(options_), state_bytes(values_.config),
                      values_.keep, values_.init);
    });
    start_.state.weights = {};
    start_.state.optimizer = {};
  }

  void announce() const {
    announce_data(console_, "Data", dataset_);
    console_.say(describe_model(values_.config));
    console_.say(fmt::format("Job: {} on {}; batch {}, {} an epoch", counted(world_.size(), "rank"),
                             device_.backend->description(), values_.config.batch_size,
                             counted(start_.state.steps_per_epoch, "step")));
    console_.say(start_.resumed
                     ? fmt::format("Resuming {} from step {}", values_.out, start_.state.step)
                     : "Run folder: " + values_.out);
  }

  // The activations go when this returns, which makes room for the copy that is saved.
  LoopEnd take_steps(const Run& run) {
    std::optional<Trainer> trainer;
    world_.sync_errors([&] {
      trainer.emplace(world_, device_, *model_, dataset_, values_.config, placement_,
                      values_.tuning);
    });
    if (monitor_) monitor_->prepare(device_);
    world_.sync_errors([&] {
      if (records_ && !start_.resumed) records_->log_views(first_views(values_.config, dataset_));
    });
    watchdog_.tighten(values_.stall_seconds, values_.out);
    return train(run, *trainer, start_.state.step, end_step());
  }

  ExitStatus conclude_at_once() const {
    const int64_t step = start_.state.step;
    console_.say(fmt::format(
        "The run in {} is already finished, at step {} of {}; {} would take it further.",
        values_.out, step, last_step(),
        step < last_step() ? "a higher --max-steps" : "more --epochs"));
    return leave_job_note("finished", kFinished);
  }

  ExitStatus conclude(const LoopEnd& end) const {
    const std::string saved = fmt::format("step {} of {}, and saved {}", end.step, last_step(),
                                          RunFolder(values_.out).checkpoint(end.step).string());
    if (end.outcome == Outcome::kReachedEnd) {
      console_.say(fmt::format(
          "{} {}", end.step == last_step() ? "Finished at" : "Reached --max-steps at", saved));
      if (monitor_) monitor_->conclude();
      console_.say(fmt::format("Next: trainer export --from {} --out encoder.safetensors",
                               shell_quoted(values_.out)));
      return leave_job_note("finished", kFinished);
    }
    const bool timed = end.outcome == Outcome::kOutOfTime;
    console_.say(fmt::format("Stopped by {} at {}", timed ? "--max-time" : "a signal", saved));
    console_.say(
        fmt::format("To go on, run the same command with --out {}", shell_quoted(values_.out)));
    return leave_job_note(timed ? "out-of-time" : "signalled", kStoppedEarly);
  }

  const World& world_;
  Console& console_;
  const OptionSet& options_;
  TrainOptions& values_;
  Watchdog watchdog_;
  std::optional<TrainedModel> initial_;  // of --init, until the run is open
  Dataset dataset_;
  Placement placement_;
  std::unique_ptr<RunRecords> records_;  // on rank 0
  Start start_;
  Device device_;                     // outlives the next two, which hold its memory
  std::unique_ptr<Monitor> monitor_;  // with --val-data
  std::optional<Model> model_;
};

class TrainCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    values_.declare(options, [&] {
      Option& out =
          options.path("out", values_.out, "DIR", "The run folder; a run that is there is resumed")
              .by_default("a new one under runs/");
      out.parse = [this, store = out.parse](const std::string& text) {
        store(text);
        values_.config_with_out = values_.config_file;
      };
    });
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    end_on_interrupt();  // opening the data can take minutes, and leaves nothing to save
    if (values_.dry_run) return Job(world, console, options, values_).dry_run();
    console.treat_lines_as_log();
    const std::string template_path = settle_recorded_out(world, console, options, values_);
    return Job(world, console, options, values_).run(job_clock_, template_path);
  }

 private:
  TrainOptions values_;
  Stopwatch job_clock_;  // from before MPI starts
};

}  // namespace

CommandEntry train_command() {
  return {"train", "Pre-train a ResNet with SimCLR (the default command)",
          "  trainer\n"
          "  mpirun -np 2 --bind-to none trainer --data stl10_binary:unlabeled --out runs/stl10\n"
          "  srun --mpi=pmix --gpus-per-node=4 --ntasks-per-node=4 --cpus-per-task=8 \\\n"
          "    trainer --config configs/stl10-resnet50.toml --data stl10_binary\n",
          make_command<TrainCommand>};
}

}  // namespace simclr
