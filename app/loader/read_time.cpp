#include "app/loader/read_time.h"

#include <ctime>
#include <fstream>

#include "app/runtime/heartbeat.h"

namespace simclr {
namespace {

// The calling thread's time on a core and in a run queue.
double runnable_seconds() {
  // The file's first number, the time on a core, is only as recent as the scheduler's last tick.
  double queued_nanoseconds = 0;
  std::ifstream("/proc/thread-self/schedstat") >> queued_nanoseconds >> queued_nanoseconds;
  timespec running{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &running);
  return static_cast<double>(running.tv_sec) +
         1e-9 * (static_cast<double>(running.tv_nsec) + queued_nanoseconds);
}

}  // namespace

ReadTime time_reading(const std::function<void()>& read) {
  const Stopwatch clock;
  const double runnable_before = runnable_seconds();
  read();
  const double runnable = runnable_seconds() - runnable_before;
  const double seconds = clock.seconds();
  return {seconds, seconds - runnable};
}

}  // namespace simclr
