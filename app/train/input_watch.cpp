#include "app/train/input_watch.h"

#include <fmt/format.h>

#include <cmath>

#include "app/runtime/device_options.h"
#include "app/runtime/thread_plan.h"

namespace simclr {
namespace {

constexpr double kMostIdleShare = 0.1;
constexpr double kSettlingSeconds = 20;  // in which caches fill
constexpr double kLeastIdleSeconds = 1;  // that are worth a warning

int64_t microseconds(double seconds) { return std::llround(1e6 * seconds); }

}  // namespace

InputWatch::InputWatch(const World& world, Console& console, int reader_threads)
    : world_(world),
      console_(console),
      reader_threads_(reader_threads),
      cores_(plan_threads(world).cores) {}

void InputWatch::record(const StepInput& input) {
  if (has_warned_) return;
  if (!clock_) {
    clock_.emplace();
    return;
  }
  own_idle_seconds_ += input.idle_seconds;
  read_time_.seconds += input.read_time.seconds;
  read_time_.blocked_seconds += input.read_time.blocked_seconds;
  const int64_t longest = world_.all_reduce_max(microseconds(input.idle_seconds));
  job_idle_seconds_ += 1e-6 * longest;
  if (longest > 0) warn_if(clock_->seconds() >= kSettlingSeconds);
}

void InputWatch::finish() { warn_if(true); }

void InputWatch::warn_if(bool may_judge) {
  if (has_warned_ || !clock_ || job_idle_seconds_ < kLeastIdleSeconds) return;
  const double share = job_idle_seconds_ / clock_->seconds();
  has_warned_ = world_.all_reduce_max(may_judge && share > kMostIdleShare ? 1 : 0) == 1;
  if (!has_warned_) return;
  std::optional<std::string> warning;
  if (const int64_t own = microseconds(own_idle_seconds_); own == world_.all_reduce_max(own)) {
    warning = fmt::format(
        "the ranks waited for input for {:.0f}% of the time, most of all rank {} on {}. {}",
        100 * share, world_.rank(), world_.host(), cause_and_cure());
  }
  warn_once(world_, console_, warning);
}

std::string InputWatch::cause_and_cure() const {
  const std::string readers = counted(reader_threads_, "reader thread");
  if (2 * read_time_.blocked_seconds > read_time_.seconds) {
    return fmt::format(
        "The storage is too slow: its {} mostly waited for it. Copy the data to the node's own "
        "disk (TRAINER_STAGE=1), make one file of it with trainer pack, or raise --reader-threads",
        readers);
  }
  return fmt::format(
      "Decoding is too slow with its {} on {}. {}, or decode the images once with trainer pack",
      readers, counted(cores_, "core"),
      reader_threads_ < cores_ ? "Raise --reader-threads" : how_to_get_cores());
}

}  // namespace simclr
