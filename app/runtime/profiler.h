// --profile: the device's time by phase and operation.
#pragma once

#include <memory>
#include <string>

#include "app/runtime/device.h"

namespace simclr {

class Profiler {
 public:
  virtual ~Profiler() = default;

  // Times are means over the steps after the first. Waits for the device.
  virtual std::string table() = 0;
};

// Wraps the device's back end and collectives, which from then on put an event on each side of
// every operation and replay no graphs. The result lives as long as they do.
Profiler& add_profiler(Device& device);

}  // namespace simclr
