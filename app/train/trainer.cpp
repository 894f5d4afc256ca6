#include "app/train/trainer.h"

#include <thread>

#include "app/runtime/device_options.h"

namespace simclr {
namespace {

// For unit vectors the mean squared distance from their mean m is 1 - |m|^2.
double spread_of(std::span<const float> z, const LossShape& shape) {
  std::vector<double> mean(shape.width);
  for (size_t row = 0; row < z.size(); row += shape.width) {
    for (int d = 0; d < shape.width; ++d) mean[d] += z[row + d];
  }
  double variance = 0;
  for (const float value : z) variance += double{value} * value / shape.rows;
  for (const double sum : mean) variance -= sum * sum / shape.rows / shape.rows;
  return std::sqrt(std::max(variance, 0.0));
}

}  // namespace

Model::Model(Backend& backend, const TrainConfig& config)
    : layout(config.architecture),
      memory(backend),
      parameters(memory, layout),
      optimizer(memory, parameters, config) {}

void Model::upload(const SavedState& state) {
  parameters.upload(state.weights);
  optimizer.upload(state.optimizer);
}

Trainer::Trainer(const World& world, Device& device, Model& model, const Dataset& dataset,
                 const TrainConfig& config, const Placement& placement, StepTuning tuning)
    : world_(world),
      device_(device),
      model_(model),
      eager_(tuning.eager),
      reader_threads_(dataset.reader_threads()),
      memory_(*device.backend),
      split_(config, placement),
      step_(memory_, *device.collectives, model.parameters, model.optimizer, config, split_,
            tuning),
      loader_(memory_, dataset, training_batches(config, dataset.size(), split_)) {
  for (Lane& lane : lanes_) {
    lane = {.pinned_lr = memory_.pinned<float>(1),
            .lr = memory_.array<float>(Use::kInput, 1),
            .totals = memory_.pinned<double>(kLossTotals),
            .state = memory_.pinned<UpdateState>(1),
            .unit_vectors = memory_.pinned<float>(step_.loss().unit_vectors().size()),
            .finished = device.backend->make_event()};
  }
}

void Trainer::start(int64_t steps_taken, int64_t end_step) {
  steps_launched_ = steps_taken;
  loader_.start(steps_taken, end_step);
}

bool Trainer::device_is_busy() const {
  return !launched_.empty() && !lanes_[launched_.back().lane].finished->done();
}

StepInput Trainer::launch(double learning_rate, bool measure_spread) {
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
  lane.pinned_lr[0] = static_cast<float>(learning_rate);
  backend.start_upload(std::as_writable_bytes(lane.lr), std::as_bytes(lane.pinned_lr));

  if (!lane.run_step) {
    lane.run_step = [this, batch, lr = lane.lr.data()] { step_.run(batch, lr); };
    if (!eager_) lane.run_step = backend.capture_graph(lane.run_step);
  }
  lane.run_step();

  backend.start_download(std::as_writable_bytes(lane.totals), std::as_bytes(step_.loss().totals()));
  backend.start_download(std::as_writable_bytes(lane.state),
                         std::as_bytes(std::span(model_.optimizer.state(), 1)));
  if (measure_spread) {
    backend.start_download(std::as_writable_bytes(lane.unit_vectors),
                           std::as_bytes(step_.loss().unit_vectors()));
  }
  lane.finished->record();
  model_.parameters.batches_tracked += step_.passes();
  launched_.push_back(
      {{.step = ++steps_launched_, .learning_rate = learning_rate}, batch.slot, measure_spread});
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

  const LossShape& shape = step_.loss().shape();
  result.loss = lane.totals[kLossSum] / shape.rows;
  result.top1 = lane.totals[kCorrectCount] / shape.rows;
  result.gradient_norm = lane.state[0].gradient_norm;
  result.loss_scale = lane.state[0].loss_scale;
  if (measures_spread) result.spread = spread_of(lane.unit_vectors, shape);
  return result;
}

}  // namespace simclr
