#include "app/eval/context.h"

#include <fmt/format.h>

#include "app/runtime/thread_plan.h"
#include "kernels/cpu/backend.h"

namespace simclr {

EvalContext::EvalContext(const World& world, Console& console, Device& device,
                         const DeviceOptions& hardware)
    : world(world),
      console(console),
      device(device),
      threads_(hardware.threads > 0 ? hardware.threads : plan_threads(world).threads),
      host_(make_cpu_backend(threads_)),
      pool_(threads_) {}

void EvalContext::for_each(int64_t count, const std::function<void(int64_t)>& task) const {
  pool_.run(
      count,
      [](const void* task, int64_t index, int /*thread*/) {
        (*static_cast<const std::function<void(int64_t)>*>(task))(index);
      },
      &task);
}

void EvalContext::show_progress(std::string_view what, int64_t done, int64_t total,
                                std::string_view detail) {
  constexpr double kSecondsBetweenLines = 30;
  if (what != job_.what || total != job_.total || done < job_.done || job_.done == total)
    job_ = {std::string(what), total, done};
  job_.done = done;
  if (since_shown_.seconds() < (console.shows_progress() ? 0.1 : kSecondsBetweenLines)) return;

  std::string line = fmt::format("{} {}/{}", what, done, total);
  if (done > job_.first_done) {
    const double pace = job_.clock.seconds() / static_cast<double>(done - job_.first_done);
    line += fmt::format(", {} left", describe_seconds(pace * static_cast<double>(total - done)));
  }
  line += detail;
  if (console.shows_progress()) {
    console.progress(line);
  } else {
    console.say(line);
  }
  since_shown_ = {};
}

void EvalContext::advance(std::string_view what, int64_t done, int64_t total) {
  show_progress(what, done, total);
  if (check_stop) check_stop();
}

}  // namespace simclr
