// Preloaded into the program, it makes each pread outside the main thread take longer: by
// $SLOW_READS_SLEEP_MS asleep, as slow storage does, or by $SLOW_READS_SPIN_MS of CPU time, as slow
// decoding does.
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <thread>

namespace {

std::chrono::milliseconds delay(const char* variable) {
  const char* value = std::getenv(variable);
  return std::chrono::milliseconds(value != nullptr ? std::strtol(value, nullptr, 10) : 0);
}

std::chrono::nanoseconds thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" ssize_t pread(int descriptor, void* data, size_t bytes, off_t offset) {
  if (gettid() != getpid()) {
    std::this_thread::sleep_for(delay("SLOW_READS_SLEEP_MS"));
    for (const auto end = thread_cpu_time() + delay("SLOW_READS_SPIN_MS");
         thread_cpu_time() < end;) {
    }
  }
  return syscall(SYS_pread64, descriptor, data, bytes, offset);
}
