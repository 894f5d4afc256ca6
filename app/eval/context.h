// What every kind of evaluation works with.
#pragma once

#include <functional>
#include <memory>

#include "app/runtime/device_options.h"

namespace simclr {

// The network runs on the device. What is done with its features runs on the host's cores, in fp32.
class EvalContext {
 public:
  // Collective.
  EvalContext(const World& world, Console& console, Device& device, const DeviceOptions& hardware);

  Backend& host() const { return *host_; }
  // out[i, j] = x[i] . y[j], over rows of `width`. The width and the rows of y are multiples of 8.
  void dot_products(std::span<const float> x, std::span<const float> y, int width,
                    std::span<float> out) const;
  // out[j] = the sum over i of factors[i, j] * x[i]; the gradient of the above with respect to y.
  void weighted_sums(std::span<const float> x, std::span<const float> factors, int width,
                     std::span<float> out) const;

  // Says now and then how far a long job is.
  void show_progress(std::string_view what, int64_t done, int64_t total);
  // Collective, between the rounds of such a job: also calls `check_stop`.
  void advance(std::string_view what, int64_t done, int64_t total);

  const World& world;
  Console& console;
  Device& device;
  std::function<void()> check_stop;  // collective; throws on all ranks or on none

 private:
  std::unique_ptr<Backend> host_;
  Stopwatch since_shown_;
};

}  // namespace simclr
