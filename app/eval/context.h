// What every kind of evaluation works with.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <vector>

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

  // Collective, between the rounds of a long job: shows how far it is, and calls `check_stop`.
  void advance(std::string_view what, int64_t done, int64_t total);

  const World& world;
  Console& console;
  Device& device;
  std::function<void()> check_stop;  // collective; throws on all ranks or on none

 private:
  std::unique_ptr<Backend> host_;
  Stopwatch since_shown_;
};

// Collective. Each rank's values, on every rank, in rank order.
template <class T>
std::vector<std::vector<T>> all_gather_values(const World& world, std::span<const T> own) {
  std::vector<std::vector<T>> all;
  const std::string text(reinterpret_cast<const char*>(own.data()), own.size_bytes());
  for (const std::string& bytes : world.all_gather(text)) {
    std::vector<T>& values = all.emplace_back(bytes.size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  }
  return all;
}

}  // namespace simclr
