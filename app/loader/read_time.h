// Where a reader thread's time goes, which tells slow storage from a lack of cores.
#pragma once

#include <functional>

namespace simclr {

struct ReadTime {
  double seconds = 0;
  double blocked_seconds = 0;  // of those, neither on a core nor waiting for one
};

// Runs `read` on the calling thread.
ReadTime time_reading(const std::function<void()>& read);

}  // namespace simclr
