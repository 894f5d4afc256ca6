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
#include "app/train/announce.h"
#include "app/train/load_model.h"
#include "app/train/plan.h"
#include "app/train/recorded_out.h"
#include "app/train/run.h"
#include "app/train/run_tuning.h"
#include "app/train/start.h"
#include "io/dataset/infer/text_labels.h"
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

// Throws InputError.
void check_labels(const TrainConfig& config, const Dataset& dataset, Console& console) {
  if (!config.make_objective()->spec().needs_labels) return;
  const std::string_view name = objective_entry(config.objective).name;
  const LabelledImages labelled = labelled_images(dataset.labels().values);
  if (labelled.size() == 0) {
    throw InputError(fmt::format(
        "--objective {} needs labels, and --data has none. Name them with --labels or pick a "
        "labelled part of the data; --objective simclr trains without labels",
        name));
  }
  if (labelled.size() == dataset.size() && labelled.has_one_class()) {
    throw InputError(fmt::format(
        "--objective {} needs labels of several classes, and all images of --data are of '{}'. "
        "Name other labels with --labels; --objective simclr trains without labels",
        name, dataset.labels().class_names[labelled.labels[0]]));
  }
  for (const std::string& class_name : dataset.labels().class_names) {
    if (!says_no_label(class_name) && class_name != "-1") continue;
    console.warn(fmt::format(
        "'{}' is read as a class, so --objective {} pulls its images together. If they have no "
        "label, give --labels a table that omits them or leaves their label empty",
        class_name, name));
  }
}

// On the host, and fewer where views are large, so that a picture costs the run nothing.
ContactSheet contact_sheet(const TrainConfig& config, const Dataset& dataset) {
  constexpr int kMostPixels = 1 << 21;
  const int side = config.format.size;
  const int squares = dataset.spec().pixels.rgb ? 1 : dataset.format().channels;
  return ContactSheet(first_views(
      *make_cpu_backend(1), config, dataset,
      std::clamp(kMostPixels / side / side / squares, 1, ContactSheet::most_images(dataset))));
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
        tuning_(read_tuning()),
        initial_(load_initial_model()),
        dataset_(open_data()),
        placement_(Placement::in(world, values.config.sync_bn)) {
    values.fit_to_data(world, console, options, dataset_, initial_ ? &*initial_ : nullptr);
    world.sync_errors([&] {
      values.config.resolve(options, dataset_.format());
      values.validation.resolve(options, values.config.epochs);
      check_labels(values.config, dataset_, console);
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
    Start start = open_run(template_path);
    ReadWarningLog read_warnings(console_, dataset_);
    Run run({world_,
             console_,
             device_,
             {dataset_},
             read_warnings,
             values_.run,
             values_.tuning,
             job_clock,
             records_.get(),
             monitor_.get()},
            std::move(start));
    values_.config = run.config();
    if (run.nothing_is_left()) return conclude_at_once(run);
    if (run.resumed()) check_fit();
    apply_tuning(world_, console_, device_, run.tuning_table(),
                 planner(device_.backend->activation_type(), device_.gpu.has_value()),
                 values_.config);

    catch_stop_signals();
    run.begin(write_config(options_), values_.init);
    announce(run);
    const Outcome outcome = run.train([&] {
      if (monitor_) monitor_->prepare(device_);
      world_.sync_errors([&] {
        if (records_ && !run.resumed())
          records_->log_views(contact_sheet(values_.config, dataset_));
      });
      watchdog_.tighten(values_.stall_seconds, values_.out);
    });
    if (profiler != nullptr) console_.result(profiler->table());
    return conclude(run, outcome);
  }

  ExitStatus dry_run() const {
    const DeviceOptions& hardware = values_.hardware;
    const bool on_gpu = hardware.device == DeviceChoice::kCuda || !computes_on_cpu();
    const DType type = hardware.activation_type().value_or(on_gpu ? DType::kBF16 : DType::kF32);
    StepPlan plan;
    std::string overlap;
    world_.sync_errors([&] {
      plan = planner(type, on_gpu).plan(values_.config);
      if (on_gpu) overlap = planner(type, on_gpu).describe_overlap(values_.config);
    });
    announce_data(console_, "Data", dataset_);
    announce_model(console_, options_, values_.config, dataset_);
    console_.say(fmt::format(
        "Computed for batch {} on {}, with {}-bit activations:", values_.config.batch_size,
        counted(world_.size(), "rank"), 8 * size_of(type)));
    console_.result("\n" + plan.describe() + overlap);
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

  GivenTuning read_tuning() const {
    GivenTuning given;
    if (values_.tuning_file.empty()) return given;
    const bool has_checkpoint = may_resume();
    world_.sync_errors([&] {
      if (!world_.is_root()) return;
      given = GivenTuning(console_, values_.tuning_file);
      if (!has_checkpoint) given.require();
    });
    return given;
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

  Planner planner(DType activation_type, bool on_gpu) const {
    return {world_,          {dataset_},     placement_, values_.tuning.for_device(on_gpu),
            activation_type, monitor_.get(), on_gpu};
  }

  void check_fit() const {
    world_.sync_errors([&] {
      // On the CPU, the copy that is saved in the background takes from the memory of a step.
      const bool saves = values_.run.saves_on_the_way();
      const int64_t for_saving =
          world_.is_root() && saves && computes_on_cpu() ? state_bytes(values_.config) : 0;
      planner(device_.backend->activation_type(), device_.gpu.has_value())
          .check_fit(values_.config, device_.free_bytes - for_saving);
    });
  }

  // Rank 0 takes the folder and finds the state to start from.
  Start open_run(const std::string& template_path) {
    Start start;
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
      start = find_start(*records_, console_, values_.config, options_, dataset_, initial_);
      tuning_.settle(console_, device_, values_.replaces_tuning, start);
    });
    initial_.reset();
    world_.broadcast(values_.out);
    return start;
  }

  void announce(const Run& run) const {
    announce_data(console_, "Data", dataset_);
    announce_model(console_, options_, values_.config, dataset_);
    console_.say(fmt::format("Job: {} on {}; batch {}, {} an epoch", counted(world_.size(), "rank"),
                             device_.backend->description(), values_.config.batch_size,
                             counted(run.steps_per_epoch(), "step")));
    console_.say(run.describe_start(values_.out));
  }

  ExitStatus conclude_at_once(const Run& run) const {
    console_.say(fmt::format(
        "The run in {} is already finished, at step {} of {}; {} would take it further.",
        values_.out, run.step(), run.last_step(),
        run.step() < run.last_step() ? "a higher --max-steps" : "more --epochs"));
    return leave_job_note(Outcome::kReachedEnd);
  }

  ExitStatus conclude(const Run& run, Outcome outcome) const {
    console_.say(run.describe_end(outcome, values_.out));
    const std::string out = shell_quoted(values_.out);
    if (outcome == Outcome::kReachedEnd) {
      if (monitor_) monitor_->conclude();
      console_.say(fmt::format("Next: trainer export --from {} --out encoder.safetensors", out));
    } else {
      console_.say("To go on, run the same command with --out " + out);
    }
    return leave_job_note(outcome);
  }

  const World& world_;
  Console& console_;
  const OptionSet& options_;
  TrainOptions& values_;
  Watchdog watchdog_;
  GivenTuning tuning_;                   // on rank 0
  std::optional<TrainedModel> initial_;  // of --init, until the run is open
  Dataset dataset_;
  Placement placement_;
  std::unique_ptr<RunRecords> records_;  // on rank 0
  Device device_;                        // outlives the monitor, which holds its memory
  std::unique_ptr<Monitor> monitor_;     // with --val-data
};

class TrainCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    values_.declare(options, [&] {
      Option& out = options
                        .path("out", values_.out, "DIR",
                              "Run folder for checkpoints and logs. If it already contains a run, "
                              "that run is resumed")
                        .by_default("a new folder under runs/");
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
  return {"train",
          "Pre-train an image encoder with SimCLR or another objective (the default command)",
          "  trainer\n"
          "  mpirun -np 2 --bind-to none trainer --data stl10_binary:unlabeled --out runs/stl10\n"
          "  srun --mpi=pmix --gpus-per-node=4 --ntasks-per-node=4 --cpus-per-task=8 \\\n"
          "    trainer --config configs/stl10-resnet50.toml --data stl10_binary\n",
          make_command<TrainCommand>};
}

}  // namespace simclr
