#include "app/train/train_options.h"

#include <fmt/format.h>

#include "app/loader/normalization.h"
#include "app/nn/initial_model.h"

namespace simclr {
namespace {

constexpr std::array<std::string_view, 2> kWireNames = {"fp32", "bf16"};
constexpr std::array<std::string_view, 3> kSwitchNames = {"auto", "on", "off"};

// The run without --data, which takes under a minute on one core.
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
  options
      .path("config", config_file, "F.toml",
            "Read options from this TOML file. Options on the command line override it")
      .is_recorded = false;
  declare_data(options, data, "Training images")
      .by_default("generated images, for a short trial run");
  options
      .path("init", init, "WEIGHTS",
            "Initialise the weights from a .safetensors file, a Hugging Face folder, a checkpoint "
            "or a run folder")
      .optional();
  declare_out();
  reading.declare(options);

  config.declare(options);
  options.group("Loss");
  options
      .number("batch-size-per-rank", batch_size_per_rank, at_least(1, kLargestBatch),
              "Images per step on each rank. It sets --batch-size to this times the number of "
              "ranks when the run first starts")
      .optional()
      .is_recorded = false;

  options.group("Length");
  options
      .number("max-steps", run.max_steps, at_least(0),
              "Save a checkpoint and exit with status 0 after this step. The learning rate "
              "schedule is not affected")
      .optional();
  run.declare_max_time(options);
  options.duration("stall-timeout", stall_seconds,
                   "Abort the job if it makes no progress for this long");
  options.duration("start-timeout", start_seconds,
                   "Abort the job if it makes no progress for this long during start-up, while the "
                   "data is being opened");

  hardware.declare(options);
  options.flag("recompute", tuning.recompute,
               "Save memory by activation checkpointing: recompute activations in the backward "
               "pass. Results do not change");
  options.choice("fuse-bn", tuning.fuse_bn, kSwitchNames,
                 "Fuse batch norm with the widening 1x1 convolutions of bottleneck blocks, which "
                 "saves memory and traffic. auto means on for GPUs. Results change by rounding");
  options.choice(
      "overlap-bn", tuning.overlap_bn, kSwitchNames,
      "Compute weight gradients while batch norm's sums travel between GPUs, which takes "
      "more memory. auto means on for several GPUs without --recompute. Results do not change");
  options.number("bucket-mb", tuning.bucket_megabytes, at_least(0.001, 1024),
                 "Size in MiB of a gradient bucket, the amount sent in one all-reduce");
  options.choice(
      "wire", tuning.wire, kWireNames,
      "Data type of the gradients in the all-reduce between ranks, where bf16 halves the traffic");
  options.flag(
      "eager", tuning.eager,
      "Launch each kernel individually instead of replaying a CUDA graph. Results do not change");
  options
      .path("tuning", tuning_file, "FILE",
            "Choose the GPU kernels by this table from trainer tune. The checkpoint keeps a copy")
      .optional();
  options
      .flag("replace-tuning", replaces_tuning,
            "On resume, use the table of --tuning, or none, instead of the checkpoint's")
      .is_recorded = false;
  options
      .flag("profile", profile,
            "Print a table of the time spent per phase and operation when the job ends")
      .is_recorded = false;
  options
      .flag("dry-run", dry_run,
            "Print the memory, arithmetic and communication that one step needs, and exit without "
            "training")
      .is_recorded = false;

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
    const int64_t batch = int64_t{batch_size_per_rank} * ranks_of_job(world);
    if (batch < 2 || batch > kLargestBatch) {
      throw AgreedInputError(
          fmt::format("--batch-size-per-rank makes a batch of {}, which must be from 2 to {}",
                      batch, kLargestBatch));
    }
    config.batch_size = static_cast<int>(batch);
  }
  if (data.empty()) {
    if (options.given("channels")) throw AgreedInputError("--channels needs --data");
    console.say("No --data was given, so this is a trial on built-in generated images.");
    return generated_dataset(std::max(kDemoImages, config.batch_size),
                             options.given("image-size") ? config.format.size : kDemoImageSize);
  }
  return reading.open(world, console, data, std::move(training));
}

void TrainOptions::fit_to_data(const World& world, Console& console, const OptionSet& options,
                               const Dataset& dataset, TrainedModel* initial) {
  const int channels = config.architecture.channels = dataset.format().channels;
  config.architecture.head.style = objective_entry(config.objective).head;
  if (initial != nullptr) {
    world.sync_errors([&] { settle_unseen(*initial, options, config.architecture.vit, console); });
    config.inherits_head =
        adopt_initial_model(*initial, init, options, config.architecture, config.format);
  }
  if (!options.given("resize"))
    config.format.resize = dataset.spec().pixels.packed_resize.value_or(config.format.resize);
  JitterChannels& jitter = config.augment.jitter_channels;
  if (jitter == JitterChannels::kRgb && channels != 3) {
    throw AgreedInputError(
        fmt::format("--jitter-channels rgb needs three channels, and --data gives {}", channels));
  }
  const bool is_rgb = dataset.spec().pixels.rgb;
  if (is_rgb && jitter == JitterChannels::kRgb) jitter = JitterChannels::kAuto;
  if (!is_rgb && jitter == JitterChannels::kAuto) jitter = JitterChannels::kSeparate;
  settle_normalization(world, dataset, config.format);
}

}  // namespace simclr
