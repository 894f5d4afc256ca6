#include "app/train/monitor.h"

#include <fmt/format.h>

#include "app/loader/training_data.h"
#include "kernels/dry_run_backend.h"

namespace simclr {
namespace {

Dataset open_validation_data(const World& world, Console& console, const TrainOptions& options,
                             const Dataset& training) {
  DataOptions reading = options.reading;
  reading.labels = options.validation.labels;
  try {
    Dataset dataset = reading.open(world, console, options.validation.data, trained_on(training));
    check_channels(dataset, "it", training.format().channels);
    return dataset;
  } catch (const AgreedInputError& error) {
    const bool of_labels = std::string_view(error.what()).find("--labels") != std::string::npos;
    throw AgreedInputError(fmt::format("--val-data: {}{}", error.what(),
                                       of_labels ? " For --val-data that is --val-labels." : ""));
  }
}

std::string eval_command_line(const TrainOptions& options) {
  std::string line = "trainer eval";
  const auto add = [&](std::string_view name, const std::string& value) {
    if (!value.empty()) line += fmt::format(" --{} {}", name, shell_quoted(value));
  };
  add("from", options.out);
  add("train-data", options.data);
  add("train-labels", options.reading.labels);
  add("test-data", options.validation.data);
  add("test-labels", options.validation.labels);
  add("axes", options.reading.axes);
  add("formats", options.reading.formats);
  add("image-root", options.reading.image_root);
  add("path-template", options.reading.path_template);
  add("label-column", options.reading.label_column);
  if (const ChannelAxis axis = options.reading.channel_axis; axis != ChannelAxis::kAuto)
    add("channel-axis", axis == ChannelAxis::kFirst ? "first" : "last");
  return line + " --method linear";
}

}  // namespace

Monitor::Monitor(const World& world, Console& console, const TrainOptions& options,
                 const Dataset& training)
    : world_(world),
      console_(console),
      options_(options),
      images_(world, console, training, open_validation_data(world, console, options, training),
              options.validation) {}

int64_t Monitor::bytes(const TrainConfig& config, DType type, bool on_gpu) {
  Device device{std::make_unique<DryRunBackend>(type)};
  if (on_gpu) device.gpu.emplace();
  EvalContext context(world_, console_, device, {.threads = 1});
  const Validator planned(context, images_, config);
  return planned.device_bytes() + (on_gpu ? 0 : planned.host_bytes());
}

void Monitor::recall(const RunRecords* records, int64_t step) {
  world_.sync_errors([&] {
    if (records == nullptr) return;
    for (const MetricsRow& row : read_metrics(records->folder().metrics(), "val_loss")) {
      if (row.step > step) break;
      last_step_ = row.step;
      for (const auto& [name, value] : row.values) {
        if (name == "knn_top1") accuracies_.emplace_back(row.step, value);
        if (name == "effective_rank") ranks_.emplace_back(row.step, value);
      }
    }
  });
  last_step_ = world_.all_reduce_max(last_step_);
}

void Monitor::prepare(Device& device) {
  context_.emplace(world_, console_, device, options_.hardware);
  world_.sync_errors([&] { validator_.emplace(*context_, images_, options_.config); });
}

bool Monitor::is_due(int64_t step, int64_t steps_per_epoch, int64_t end_step) const {
  return step > last_step_ &&
         (step == end_step || options_.validation.is_due(step, steps_per_epoch));
}

void Monitor::validate(const Model& model, RunRecords* records, int64_t step,
                       int64_t steps_per_epoch, std::function<void()> check_stop) {
  if (!context_ || !validator_) throw std::logic_error("a validation was not prepared");
  context_->check_stop = std::move(check_stop);
  Weights weights;
  Weights teacher;
  if (world_.is_root()) weights = model.parameters.download();
  if (world_.is_root() && model.teacher) teacher = model.teacher->download();
  world_.broadcast(weights);
  world_.broadcast(teacher);
  const Validation result = validator_->run(weights, std::move(teacher), step, steps_per_epoch);
  last_step_ = step;

  MetricsRow row{step, (step + steps_per_epoch - 1) / steps_per_epoch};
  for (const auto& [name, value] : result.metrics) row.values.emplace_back("val_" + name, value);
  std::string line = fmt::format("validation at step {}  {}", step, describe(result.metrics));
  if (result.knn_top1) {
    row.values.emplace_back("knn_top1", *result.knn_top1);
    line += fmt::format("  k-NN {:.1f}%", 100 * *result.knn_top1);
  }
  row.values.emplace_back("effective_rank", result.effective_rank);
  line += fmt::format("  effective rank {:.1f}", result.effective_rank);
  world_.sync_errors([&] {
    if (records != nullptr) records->log(row);
  });
  console_.say(line);
  if (std::isfinite(result.effective_rank)) watch_rank(step, result.effective_rank);
  if (result.knn_top1 && std::isfinite(*result.knn_top1)) watch_accuracy(step, *result.knn_top1);
}

// An untrained network's features can have a low rank too, so only a fall counts.
void Monitor::watch_rank(int64_t step, double rank) {
  constexpr double kCollapsedRank = 2;
  ranks_.emplace_back(step, rank);
  const double first = ranks_.front().second;
  const bool is_low = rank < kCollapsedRank && rank < 0.9 * first;
  if (!std::exchange(warned_of_rank_, is_low) && is_low) {
    console_.warn(fmt::format(
        "the features' effective rank has fallen from {:.1f} to {:.1f}, so all images look alike "
        "to the encoder. If that lasts, it has collapsed: lower --lr, raise --warmup-epochs, or "
        "look at the views with trainer preview",
        first, rank));
  }
}

// It warns of a fall by more than the standard error of the first accuracy.
void Monitor::watch_accuracy(int64_t step, double accuracy) {
  accuracies_.emplace_back(step, accuracy);
  const double first = accuracies_.front().second;
  if (options_.init.empty() || accuracy >= first) {
    warned_of_accuracy_ = false;
    return;
  }
  const std::string fall =
      fmt::format("k-NN accuracy, {:.1f}%, is below the {:.1f}% that the run began with",
                  100 * accuracy, 100 * first);
  const double error = std::sqrt(first * (1 - first) / static_cast<double>(images_.queries.size()));
  if (first - accuracy <= error)
    return console_.say(fall + ", but by less than its sampling error");
  if (std::exchange(warned_of_accuracy_, true)) return console_.say(fall);
  console_.warn(fall +
                ". If it does not recover, training is spoiling the weights of --init: raise "
                "--freeze-encoder-epochs, or lower --encoder-lr-scale or --layer-decay");
}

void Monitor::conclude() const {
  const auto say_change = [&](std::string_view what, const History& history, double scale,
                              std::string_view unit) {
    if (history.size() < 2) return;
    const auto [first_step, first] = history.front();
    const auto [last_step, last] = history.back();
    console_.say(
        fmt::format("{}: {:.1f}{} {}, {:.1f}{} after {}", what, scale * first, unit,
                    first_step == 0 ? "before training" : "after " + counted(first_step, "step"),
                    scale * last, unit, counted(last_step, "step")));
  };
  say_change("Effective rank", ranks_, 1, "");
  say_change("k-NN accuracy", accuracies_, 100, "%");
  if (images_.references.size() > 0 && !options_.data.empty())
    console_.say("Next: " + eval_command_line(options_));
}

}  // namespace simclr
