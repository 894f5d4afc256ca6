#include "app/train/run.h"

#include <fmt/format.h>

#include "app/train/loop.h"

namespace simclr {

Run::Run(RunContext context, Start start)
    : context_(std::move(context)), state_(std::move(start.state)), resumed_(start.resumed) {
  context_.world.broadcast(state_);
  context_.world.broadcast(resumed_);
  state_.steps_per_epoch = context_.data.size() / config().batch_size;
  if (context_.monitor != nullptr && resumed_) context_.monitor->recall(context_.records, step());
}

int64_t Run::end_step() const {
  const int64_t most = context_.options.max_steps;
  return most < 0 ? last_step() : std::min(most, last_step());
}

bool Run::validation_is_due() const {
  return context_.monitor != nullptr &&
         context_.monitor->is_due(step(), steps_per_epoch(), end_step());
}

bool Run::nothing_is_left() const {
  return resumed_ && (step() == end_step() ? !validation_is_due() : step() > end_step());
}

void Run::begin(const std::string& config_text, const std::string& init) {
  context_.world.sync_errors([&] {
    model_.emplace(*context_.device.backend, config()).upload(state_);
    if (context_.records == nullptr) return;
    context_.records->begin(step(), config_text, state_bytes(config()), context_.options.keep,
                            init);
  });
  state_.weights = {};
  state_.optimizer = {};
  state_.teacher = {};
}

Outcome Run::train(const std::function<void()>& when_ready) {
  const World& world = context_.world;
  const Placement placement = Placement::in(world, config().sync_bn);
  std::optional<Trainer> trainer;
  world.sync_errors([&] {
    trainer.emplace(world, context_.device, *model_, config().make_objective(), context_.data,
                    config(), placement, context_.tuning);
  });
  when_ready();
  const Outcome outcome = Loop(*this, *trainer).run();
  trainer.reset();  // the activations make room for the copy that is saved

  save();
  world.sync_errors([&] {
    if (context_.records == nullptr) return;
    const Heartbeat::During saving(world.heartbeat(), Activity::kSaving);
    context_.records->finish_saving();
    context_.records->close();
  });
  return outcome;
}

std::string Run::describe_start(const std::string& folder) const {
  return resumed_ ? fmt::format("Resuming {} from step {}", folder, step())
                  : "Run folder: " + folder;
}

std::string Run::describe_end(Outcome outcome, const std::string& folder) const {
  std::string_view how = step() == last_step() ? "Finished" : "Reached --max-steps";
  if (outcome == Outcome::kOutOfTime) how = "Stopped by --max-time";
  if (outcome == Outcome::kSignalled) how = "Stopped by a signal";
  return fmt::format("{} at step {} of {}, and saved {}", how, step(), last_step(),
                     RunFolder(folder).checkpoint(step()).string());
}

void Run::save() {
  RunRecords* records = context_.records;
  context_.world.sync_errors([&] {
    if (records == nullptr) return;
    const Heartbeat::During saving(context_.world.heartbeat(), Activity::kSaving);
    SavedState spare = records->take_spare();  // so there is only ever one copy of the state
    SavedState state = state_;
    state.weights = model_->parameters.download(std::move(spare.weights));
    state.optimizer = model_->optimizer.download(std::move(spare.optimizer));
    if (model_->teacher) state.teacher = model_->teacher->download(std::move(spare.teacher));
    records->start_saving(std::move(state));
  });
}

}  // namespace simclr
