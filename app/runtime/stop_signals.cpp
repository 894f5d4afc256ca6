#include "app/runtime/stop_signals.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace simclr {
namespace {

// A signal handler can reach nothing but a global.
std::atomic<int> last_signal = 0;

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int number) { last_signal = number; };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) sigaction(number, &action, nullptr);
  // A launcher or a pager that has gone must not cost the checkpoint, and a file that has grown
  // past its limit is an error to report.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void end_on_interrupt() {
  std::signal(SIGINT, SIG_DFL);
  if (last_signal == SIGINT) std::raise(SIGINT);
}

int stop_signal() { return last_signal; }

}  // namespace simclr
