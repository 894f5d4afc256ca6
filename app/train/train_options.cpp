#include "app/train/train_options.h"

#include <fmt/format.h>

namespace simclr {
namespace {

constexpr std::array<std::string_view, 2> kWireNames = {"fp32", "bf16"};

// The run without --data, which takes under a minute on one core.
constexpr int kDemoImages = 1024;
constexpr int kDemoImageSize = 32;
constexpr int kDemoWidth = 16;
constexpr int kDemoBatch = 64;
constexpr int kDemoEpochs = 8;

}  // namespace

bool batch_follows_ranks(const OptionSet& options) {
  return options.source("batch-size-per-rank") > options.source("batch-size");
}

void TrainOptions::declare(OptionSet& options, const std::function<void()>& declare_out) {
  options.group("Files");
  options.path("config", config_file, "F.toml", "Options from a file; the command line wins")
      .is_recorded = false;
  options.path("data", data, "PATH[:PART]", "The images")
      .by_default("generated ones, for a short trial");
  options.path("init", init, "WEIGHTS", "Start from a .safetensors file, checkpoint or run folder")
      .optional();
  declare_out();
  reading.declare(options);

  config.declare(options);
  options.group("Loss");
  options
      .number("batch-size-per-rank", batch_size_per_rank, at_least(1, kLargestBatch),
              "Sets --batch-size to this times the ranks, when the run starts")
      .optional()
      .is_recorded = false;

  options.group("Length");
  options
      .number("max-steps", run.max_steps, at_least(0),
              "Save and exit 0 after this step; the schedule is unchanged")
      .optional();
  run.declare_max_time(options);
  options.duration("stall-timeout", stall_seconds, "End the job after this long without progress");
  options.duration("start-timeout", start_seconds, "The same while the data is being opened");

  hardware.declare(options);
  options.flag("recompute", tuning.recompute,
               "Keep fewer activations, and make them again; same results");
  options.number("bucket-mb", tuning.bucket_megabytes, at_least(0.001, 1024),
                 "MiB of gradients in one all-reduce");
  options.choice("wire", tuning.wire, kWireNames,
                 "Of gradients between ranks; bf16 halves the traffic");
  options.flag("eager", tuning.eager, "Launch each kernel, not a CUDA graph; same results");
  options.flag("profile", profile, "End with a table of time by phase and operation").is_recorded =
      false;
  options.flag("dry-run", dry_run, "Print the memory and work of a step, and exit").is_recorded =
      false;

  validation.declare(options);

  options.group("Reports");
  run.declare_reports(options);
}

Dataset TrainOptions::open_data(const World& world, Console& console, const OptionSet& options,
                                TrainingData training) {
  if (options.given("batch-size") &&
      options.source("batch-size") == options.source("batch-size-per-rank")) {
    throw AgreedInputError("give --batch-size or --batch-size-per-rank, not both");
  }
  if (data.empty()) {
    if (!options.given("width") && !options.given("arch")) config.architecture.width = kDemoWidth;
    if (!options.given("batch-size")) config.batch_size = kDemoBatch;
    if (!options.given("epochs")) config.epochs = kDemoEpochs;
  }
  if (batch_follows_ranks(options)) {
    const int64_t batch = int64_t{batch_size_per_rank} * world.size();
    if (batch < 2 || batch > kLargestBatch) {
      throw AgreedInputError(
          fmt::format("--batch-size-per-rank makes a batch of {}, which must be from 2 to {}",
                      batch, kLargestBatch));
    }
    config.batch_size = static_cast<int>(batch);
  }
  if (data.empty()) {
    console.say("No --data was given, so this is a trial on built-in generated images.");
    return generated_dataset(std::max(kDemoImages, config.batch_size),
                             options.given("image-size") ? config.format.size : kDemoImageSize);
  }
  return reading.open(world, console, data, std::move(training));
}

}  // namespace simclr
