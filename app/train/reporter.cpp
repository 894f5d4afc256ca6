#include "app/train/reporter.h"

#include <fmt/format.h>

namespace simclr {

Reporter::Mark Reporter::mark(int64_t step) const {
  return {step, clock_.seconds(), heartbeat_.seconds_spent(Activity::kReadingData),
          heartbeat_.seconds_spent(Activity::kWaitingForRanks),
          heartbeat_.seconds_spent(Activity::kSaving)};
}

void Reporter::report(const StepResult& result) {
  // The first step pays for touching memory, so the second starts the average afresh.
  const Mark now = mark(result.step);
  const double weight =
      std::max(0.05, 1.0 / std::max<int64_t>(result.step - run_.steps_taken - 1, 1));
  step_seconds_ += weight * (now.seconds - last_step_.seconds - step_seconds_);
  last_step_ = now;

  collapse_watch_.record(console_, result.step, result.metrics);
  if (logs(result.step)) log(result);
  // A terminal keeps one line per epoch, and a log file one for each row.
  const bool ends_epoch = result.step % run_.steps_per_epoch == 0 || result.step == run_.end_step;
  if (console_.is_terminal() ? ends_epoch || result.step == 1 : logs(result.step)) {
    console_.say(line(result));
  } else if (now.seconds - progress_shown_at_ > 0.1) {
    console_.progress(line(result));
    progress_shown_at_ = now.seconds;
  }
}

void Reporter::set_aside(const std::function<void()>& work) {
  const Mark before = mark(0);
  work();
  const Mark after = mark(0);
  for (double Mark::*field :
       {&Mark::seconds, &Mark::data_seconds, &Mark::rank_seconds, &Mark::save_seconds}) {
    last_row_.*field += after.*field - before.*field;
    last_step_.*field += after.*field - before.*field;
  }
}

std::string Reporter::line(const StepResult& result) const {
  return fmt::format("epoch {}/{}  step {}/{}  {}  lr {:.3g}  {:.1f} images/s  {} left",
                     epoch_of(result.step), run_.epochs, result.step,
                     run_.epochs * run_.steps_per_epoch, describe(result.metrics),
                     result.learning_rate, run_.batch_size / step_seconds_,
                     describe_seconds((run_.end_step - result.step) * step_seconds_));
}

void Reporter::log(const StepResult& result) {
  const Mark& now = last_step_;
  const auto steps = static_cast<double>(now.step - last_row_.step);
  MetricsRow row{result.step, epoch_of(result.step), result.metrics};
  const auto add = [&](const char* name, double value) { row.values.emplace_back(name, value); };
  add("lr", result.learning_rate);
  add("images_per_s", steps * run_.batch_size / (now.seconds - last_row_.seconds));
  add("grad_norm", result.gradient_norm);
  if (result.spread) add("embedding_spread", *result.spread);
  add("data_wait_s", (now.data_seconds - last_row_.data_seconds) / steps);
  add("comm_wait_s", (now.rank_seconds - last_row_.rank_seconds) / steps);
  add("save_wait_s", (now.save_seconds - last_row_.save_seconds) / steps);
  if (run_.scales_loss) add("loss_scale", result.loss_scale);
  records_.log(row);
  last_row_ = now;
}

}  // namespace simclr
