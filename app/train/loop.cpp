#include "app/train/loop.h"

#include <fmt/format.h>

#include "app/runtime/stop_signals.h"

namespace simclr {

Run::Loop::Loop(Run& run, Trainer& trainer)
    : run_(run),
      context_(run.context_),
      options_(context_.options),
      trainer_(trainer),
      input_watch_(context_.world, context_.console, context_.data.dataset.reader_threads()) {
  if (context_.records == nullptr) return;
  reporter_.emplace(context_.console, *context_.records, context_.world.heartbeat(), trainer.spec(),
                    Reporter::Run{run.step(), run.end_step(), run.steps_per_epoch(),
                                  run.config().epochs, run.config().batch_size, options_.log_every,
                                  run.model_->optimizer.scales_loss()});
}

Outcome Run::Loop::run() {
  int64_t& step = run_.state_.step;
  trainer_.start(step, run_.end_step());
  // --max-time does not end this one, or a short limit would let no job get past it.
  Request request = validate_if_due(kStopForSignal);
  while (step < run_.end_step() && request < kStopForTime) {
    if (request == kSave) {
      collect(0);
      run_.save();
      since_save_ = {};
    }
    ++step;
    const StepInput input = trainer_.launch(reporter_ && reporter_->logs(step));
    context_.read_warnings.record(context_.world, input.read_warnings);
    input_watch_.record(input);
    collect(BatchLoader::kDeviceSlots - 1);
    request = agreed_request();
    if (request < kStopForTime) request = std::max(request, validate_if_due(kStopForTime));
  }
  collect(0);
  input_watch_.finish();
  if (step == run_.end_step() && !run_.validation_is_due()) return Outcome::kReachedEnd;
  return request == kStopForTime ? Outcome::kOutOfTime : Outcome::kSignalled;
}

Run::Loop::Request Run::Loop::own_request() const {
  if (stop_signal() != 0) return kStopForSignal;
  if (options_.max_seconds > 0 && context_.job_clock.seconds() >= options_.max_seconds)
    return kStopForTime;
  if (context_.records == nullptr) return kCarryOn;
  const auto divides = [&](int64_t interval) {
    return interval > 0 && run_.step() % interval == 0;
  };
  const bool overdue =
      options_.save_every_minutes > 0 && since_save_.seconds() >= 60 * options_.save_every_minutes;
  return overdue || divides(options_.save_every) ||
                 divides(options_.save_every_epochs * run_.steps_per_epoch())
             ? kSave
             : kCarryOn;
}

Run::Loop::Request Run::Loop::agreed_request() const {
  return static_cast<Request>(context_.world.all_reduce_max(own_request()));
}

Run::Loop::Request Run::Loop::validate_if_due(Request least_stop) {
  if (!run_.validation_is_due()) return kCarryOn;
  collect(0);
  // Thrown by all ranks. The validation is run again on resume.
  struct Interrupted : std::exception {};
  Request request = kCarryOn;
  const auto validate = [&] {
    context_.monitor->validate(*run_.model_, context_.records, run_.step(), run_.steps_per_epoch(),
                               [&] {
                                 request = agreed_request();
                                 if (request >= least_stop) throw Interrupted();
                               });
  };
  try {
    reporter_ ? reporter_->set_aside(validate) : validate();
  } catch (const Interrupted&) {
    return request;
  }
  return kCarryOn;
}

// The last save does not count: the activations are freed for it.
bool Run::Loop::save_is_near() const {
  constexpr double kNearSeconds = 10;
  const int64_t steps_left = run_.end_step() - run_.step();
  const auto comes = [&](int64_t interval) {
    return interval > 0 && interval - run_.step() % interval < steps_left;
  };
  return comes(options_.save_every) || comes(options_.save_every_epochs * run_.steps_per_epoch()) ||
         (options_.save_every_minutes > 0 && steps_left > 0 &&
          since_save_.seconds() + kNearSeconds >= 60 * options_.save_every_minutes);
}

void Run::Loop::collect(int in_flight) {
  std::vector<StepResult> results;
  while (trainer_.uncollected() > in_flight ||
         (trainer_.uncollected() > 0 && trainer_.oldest_has_finished())) {
    results.push_back(trainer_.collect());
  }
  context_.world.sync_errors([&] {
    for (const StepResult& result : results) {
      check_finite(result);
      if (reporter_) reporter_->report(result);
      if (context_.after_step) context_.after_step(result);
    }
    if (context_.records == nullptr) return;
    context_.records->check();
    if (save_is_near()) context_.records->prepare_saving(run_.config());
  });
}

void Run::Loop::check_finite(const StepResult& result) const {
  // Under loss scaling an overflow is routine, until no scale is small enough.
  const bool may_overflow = run_.model_->optimizer.scales_loss() && result.loss_scale >= 1;
  const bool has_loss = std::isfinite(result.loss());
  if (has_loss && (std::isfinite(result.gradient_norm) || may_overflow)) return;
  throw std::runtime_error(fmt::format("training diverged: the {} of step {} is not finite{}. {}",
                                       has_loss ? "gradient" : "loss", result.step,
                                       context_.records != nullptr ? ", and was not saved" : "",
                                       trainer_.spec().divergence_advice));
}

}  // namespace simclr
