#include "app/train/trainer.h"

#include <thread>

#include "app/runtime/device_options.h"
#include "kernels/dry_run_backend.h"

namespace simclr {
namespace {

// For unit vectors the mean squared distance from their mean m is 1 - |m|^2.
double spread_of(std::span<const float> z, int width) {
  const auto rows = static_cast<int>(std::ssize(z) / width);
  std::vector<double> mean(width);
  for (size_t row = 0; row < z.size(); row += width) {
    for (int d = 0; d < width; ++d) mean[d] += z[row + d];
  }
  double variance = 0;
  for (const float value : z) variance += double{value} * value / rows;
  for (const double sum : mean) variance -= sum * sum / rows / rows;
  return std::sqrt(std::max(variance, 0.0));
}

}  // namespace

Trainer::Trainer(const World& world, Device& device, Model& model,
                 std::unique_ptr<Objective> objective, const Subset& data,
                 const TrainConfig& config, const Placement& placement, StepTuning tuning)
    : world_(world),
      device_(device),
      model_(model),
      objective_(std::move(objective)),
      spec_(objective_->spec()),
      config_(config),
      steps_per_epoch_(data.size() / config.batch_size),
      eager_(tuning.eager),
      memory_(*device.backend),
      split_(config, placement),
      step_(memory_, model, *objective_, config, split_, tuning.for_device(device.gpu.has_value())),
      loader_(memory_, data.dataset, training_batches(config, spec_, data, split_.positions)) {
  const LossBuffers& loss = step_.loss();
  for (Lane& lane : lanes_) {
    lane = {.pinned_scalars = memory_.pinned<StepScalars>(1),
            .scalars = memory_.array<StepScalars>(Use::kInput, 1),
            .totals = memory_.pinned<double>(std::ssize(loss.totals)),
            .state = memory_.pinned<UpdateState>(1),
            .finished = device.backend->make_event()};
    if (!loss.unit_vectors.empty())
      lane.unit_vectors = memory_.pinned<float>(std::ssize(loss.unit_vectors));
  }
  DryRunBackend preparing = DryRunBackend::preparing(*device.backend);
  LocalCollectives alone;
  dry_run(preparing, alone);
}

void Trainer::start(int64_t steps_taken, int64_t end_step) {
  steps_launched_ = steps_taken;
  loader_.start(steps_taken, end_step);
}

bool Trainer::device_is_busy() const {
  return !launched_.empty() && !lanes_[launched_.back().lane].finished->done();
}

StepInput Trainer::launch(bool measure_spread) {
  Batch batch;
  double idle_seconds = 0;
  world_.sync_errors([&] {
    const Heartbeat::During reading(world_.heartbeat(), Activity::kReadingData);
    // Waiting costs nothing while the device still works on the step before.
    while (!loader_.is_ready() && device_is_busy())
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    const bool is_late = !loader_.is_ready();
    const Stopwatch idle;
    batch = loader_.next();
    if (is_late) idle_seconds = idle.seconds();
  });
  Backend& backend = *device_.backend;
  Lane& lane = lanes_[batch.slot];
  lane.pinned_scalars[0] = config_.scalars(*objective_, steps_launched_, steps_per_epoch_);
  backend.start_upload(std::as_writable_bytes(lane.scalars), std::as_bytes(lane.pinned_scalars));

  // There are never more updates than steps, so the optimizer then reads no encoder's gradient.
  const bool is_frozen =
      steps_launched_ < lane.pinned_scalars[0].optimizer.frozen_updates[kEncoderGroup];
  const Step::Extent extent = is_frozen ? Step::Extent::kHeadOnly : Step::Extent::kWhole;
  if (!lane.run_step || lane.extent != extent) {
    lane.extent = extent;
    lane.run_step = [this, batch, extent, scalars = lane.scalars.data()] {
      step_.run(*device_.backend, *device_.collectives, batch, scalars, extent);
    };
    if (!eager_) lane.run_step = backend.capture_graph(lane.run_step);
  }
  lane.run_step();

  backend.start_download(std::as_writable_bytes(lane.totals), std::as_bytes(step_.loss().totals));
  backend.start_download(std::as_writable_bytes(lane.state),
                         std::as_bytes(std::span(model_.optimizer.state(), 1)));
  measure_spread = measure_spread && !lane.unit_vectors.empty();
  if (measure_spread) {
    backend.start_download(std::as_writable_bytes(lane.unit_vectors),
                           std::as_bytes(step_.loss().unit_vectors));
  }
  lane.finished->record();
  model_.parameters.batches_tracked += step_.passes();
  const double lr = config_.learning_rate(steps_launched_, steps_per_epoch_);
  launched_.push_back(
      {{.step = ++steps_launched_, .learning_rate = lr}, batch.slot, measure_spread});
  return {batch.read_warnings, batch.read_time, idle_seconds};
}

bool Trainer::oldest_has_finished() const {
  return lanes_[launched_.front().lane].finished->done();
}

StepResult Trainer::collect() {
  auto [result, lane_number, measures_spread] = launched_.front();
  const Lane& lane = lanes_[lane_number];
  wait_for(*lane.finished, world_, *device_.collectives);
  launched_.pop_front();
  loader_.release();

  const LossBuffers& loss = step_.loss();
  const std::vector<double> values = objective_->metrics(lane.totals, loss.terms);
  for (size_t i = 0; i < spec_.metrics.size(); ++i)
    result.metrics.emplace_back(spec_.metrics[i], values[i]);
  result.gradient_norm = lane.state[0].gradient_norm;
  result.loss_scale = lane.state[0].loss_scale;
  if (measures_spread) result.spread = spread_of(lane.unit_vectors, loss.embeddings[0].width);
  return result;
}

}  // namespace simclr
