#pragma once

#include <filesystem>
#include <mutex>
#include <thread>

#include "app/runtime/world.h"

namespace simclr {

// Ends this process with status 1 when its heartbeat has stopped for too long. A stalled rank stops
// everybody's heartbeat, so all of them end, each on its own clock.
class Watchdog {
 public:
  Watchdog(const World& world, double seconds);

  // From now on the limit is `seconds`. To name the rank that stalled, the others hold a roll call
  // in `folder`, since MPI is stuck.
  void tighten(double seconds, const std::filesystem::path& folder);

 private:
  void watch(const std::stop_token& stop);
  std::string find_culprits(const std::filesystem::path& roll) const;

  const Heartbeat& heartbeat_;
  int rank_;
  std::vector<std::string> hosts_;
  std::mutex mutex_;
  double seconds_;
  std::filesystem::path roll_;
  std::jthread thread_;  // last, so that it stops first
};

}  // namespace simclr
