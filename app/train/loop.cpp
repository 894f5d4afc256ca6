#include "app/train/loop.h"

#include <fmt/format.h>

#include "app/runtime/stop_signals.h"
#include "app/train/input_watch.h"

namespace simclr {
namespace {

// What any one rank may ask of all. The highest wins.
enum Request : int64_t { kCarryOn, kSave, kStopForTime, kStopForSignal };

// Thrown by all ranks, to leave a validation that the next job will make instead.
struct StopRequested : std::exception {
  explicit StopRequested(Request request) : request(request) {}
  Request request;
};

class Loop {
 public:
  Loop(const Run& run, Trainer& trainer, int64_t steps_taken, int64_t end_step)
      : run_(run),
        options_(run.options),
        trainer_(trainer),
        step_(steps_taken),
        end_step_(end_step),
        input_watch_(run.world, run.console, trainer.reader_threads()) {
    if (run.records == nullptr) return;
    reporter_.emplace(run.console, *run.records, run.world.heartbeat(),
                      Reporter::Run{steps_taken, end_step, run.identity.steps_per_epoch,
                                    options_.config.epochs, options_.config.batch_size,
                                    options_.log_every, run.model.optimizer.scales_loss()});
  }

  LoopEnd run() {
    trainer_.start(step_, end_step_);
    // --max-time does not end this one, or a short limit would let no job get past it.
    Request request = validate_if_due(kStopForSignal);
    while (step_ < end_step_ && request < kStopForTime) {
      if (request == kSave) save();
      const double lr = options_.config.learning_rate(step_, run_.identity.steps_per_epoch);
      ++step_;
      const StepInput input = trainer_.launch(lr, reporter_ && reporter_->logs(step_));
      run_.read_warnings.record(run_.world, input.read_warnings);
      input_watch_.record(input);
      collect(BatchLoader::kDeviceSlots - 1);
      request = static_cast<Request>(run_.world.all_reduce_max(own_request()));
      if (request < kStopForTime) request = std::max(request, validate_if_due(kStopForTime));
    }
    collect(0);
    input_watch_.finish();
    if (step_ == end_step_ && !validation_is_due()) return {Outcome::kReachedEnd, step_};
    return {request == kStopForTime ? Outcome::kOutOfTime : Outcome::kSignalled, step_};
  }

 private:
  Request own_request() const {
    if (stop_signal() != 0) return kStopForSignal;
    if (options_.max_seconds > 0 && run_.job_clock.seconds() >= options_.max_seconds)
      return kStopForTime;
    const auto divides = [&](int64_t interval) { return interval > 0 && step_ % interval == 0; };
    const bool overdue = options_.save_every_minutes > 0 &&
                         since_save_.seconds() >= 60 * options_.save_every_minutes;
    return overdue || divides(options_.save_every) ||
                   divides(options_.save_every_epochs * run_.identity.steps_per_epoch)
               ? kSave
               : kCarryOn;
  }

  bool validation_is_due() const {
    return run_.monitor != nullptr &&
           run_.monitor->is_due(step_, run_.identity.steps_per_epoch, end_step_);
  }

  // Returns the request that cut it short, which is `least_stop` or higher, or else kCarryOn.
  Request validate_if_due(Request least_stop) {
    if (!validation_is_due()) return kCarryOn;
    collect(0);
    const int64_t steps_per_epoch = run_.identity.steps_per_epoch;
    const auto validate = [&] {
      run_.monitor->validate(run_.model.parameters, run_.records, step_,
                             (step_ + steps_per_epoch - 1) / steps_per_epoch, [&] {
                               const auto request =
                                   static_cast<Request>(run_.world.all_reduce_max(own_request()));
                               if (request >= least_stop) throw StopRequested(request);
                             });
    };
    try {
      if (reporter_) {
        reporter_->set_aside(validate);
      } else {
        validate();
      }
    } catch (const StopRequested& stop) {
      return stop.request;
    }
    return kCarryOn;
  }

  // The last save does not count: the activations are freed for it.
  bool save_is_near() const {
    constexpr double kNearSeconds = 10;
    const auto comes = [&](int64_t interval) {
      return interval > 0 && interval - step_ % interval < end_step_ - step_;
    };
    return comes(options_.save_every) ||
           comes(options_.save_every_epochs * run_.identity.steps_per_epoch) ||
           (options_.save_every_minutes > 0 && step_ < end_step_ &&
            since_save_.seconds() + kNearSeconds >= 60 * options_.save_every_minutes);
  }

  // Reports the steps that have finished, and waits until at most `in_flight` have not.
  void collect(int in_flight) {
    std::vector<StepResult> results;
    while (trainer_.uncollected() > in_flight ||
           (trainer_.uncollected() > 0 && trainer_.oldest_has_finished())) {
      results.push_back(trainer_.collect());
    }
    run_.world.sync_errors([&] {
      for (const StepResult& result : results) {
        check_finite(result);
        if (reporter_) reporter_->report(result);
      }
      if (run_.records == nullptr) return;
      run_.records->check();
      if (save_is_near()) run_.records->prepare_saving(options_.config);
    });
  }

  void check_finite(const StepResult& result) const {
    // Under loss scaling an overflow is routine, until no scale is small enough.
    const bool may_overflow = run_.model.optimizer.scales_loss() && result.loss_scale >= 1;
    if (std::isfinite(result.loss) && (std::isfinite(result.gradient_norm) || may_overflow)) return;
    throw std::runtime_error(fmt::format(
        "training diverged: the {} of step {} is not finite, and was not saved. Lower --lr, "
        "or raise --warmup-epochs or --temperature",
        std::isfinite(result.loss) ? "gradient" : "loss", result.step));
  }

  void save() {
    collect(0);
    run_.save(step_);
    since_save_ = {};
  }

  const Run& run_;
  const TrainOptions& options_;
  Trainer& trainer_;
  int64_t step_;
  int64_t end_step_;
  InputWatch input_watch_;
  std::optional<Reporter> reporter_;
  Stopwatch since_save_;
};

}  // namespace

void Run::save(int64_t step) const {
  world.sync_errors([&] {
    if (records == nullptr) return;
    const Heartbeat::During saving(world.heartbeat(), Activity::kSaving);
    SavedState spare = records->take_spare();  // so there is only ever one copy of the state
    SavedState state = identity;
    state.step = step;
    state.weights = model.parameters.download(std::move(spare.weights));
    state.optimizer = model.optimizer.download(std::move(spare.optimizer));
    records->start_saving(std::move(state));
  });
}

void Run::finish_saving() const {
  world.sync_errors([&] {
    const Heartbeat::During saving(world.heartbeat(), Activity::kSaving);
    if (records != nullptr) records->finish_saving();
  });
}

LoopEnd train(const Run& run, Trainer& trainer, int64_t steps_taken, int64_t end_step) {
  return Loop(run, trainer, steps_taken, end_step).run();
}

}  // namespace simclr
