// The options of `train`, which `preview` and `tune` share.
#pragma once

#include "app/loader/data_options.h"
#include "app/nn/trained_model.h"
#include "app/runtime/device_options.h"
#include "app/train/run_options.h"
#include "app/train/step.h"
#include "app/train/validation_options.h"

namespace simclr {

// The generated images of a run without --data, unless one batch has more.
inline constexpr int kDemoImages = 1024;

struct TrainOptions {
  // `declare_out` adds the command's own --out.
  void declare(OptionSet& options, const std::function<void()>& declare_out);

  // Collective. Without --data the images are generated, and the run's defaults are small.
  Dataset open_data(const World& world, Console& console, const OptionSet& options,
                    TrainingData training);

  // Collective. Settles the options that follow from the data's channels and from the model of
  // --init, if there is one.
  void fit_to_data(const World& world, Console& console, const OptionSet& options,
                   const Dataset& dataset, TrainedModel* initial);

  int ranks_of_job(const World& world) const {
    return planned_ranks > 0 ? planned_ranks : world.size();
  }

  std::string config_file;
  std::string data;
  DataOptions reading;
  std::string init;
  std::string out;
  std::string config_with_out;  // the config file that was being read when `out` was set

  TrainConfig config;
  int batch_size_per_rank = 0;
  int planned_ranks = 0;  // for a command that only plans the job

  RunOptions run;
  double stall_seconds = 600;
  double start_seconds = 1800;

  DeviceOptions hardware;
  StepTuning tuning;
  std::string tuning_file;
  bool replaces_tuning = false;
  bool dry_run = false;
  bool profile = false;

  ValidationOptions validation;
};

// Whether --batch-size-per-rank, and not --batch-size, has the last word.
bool batch_follows_ranks(const OptionSet& options);

}  // namespace simclr
