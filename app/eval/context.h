// What every kind of evaluation works with.
#pragma once

#include <functional>
#include <memory>

#include "app/runtime/device_options.h"
#include "kernels/cpu/thread_pool.h"

namespace simclr {

// The network and the products of its features run on the device, the latter in fp32.
class EvalContext {
 public:
  // Collective.
  EvalContext(const World& world, Console& console, Device& device, const DeviceOptions& hardware);

  Backend& host() const { return *host_; }
  // Calls task(i) for each i in [0, count), on the host's cores.
  void for_each(int64_t count, const std::function<void(int64_t)>& task) const;

  // Says now and then how far a long job is, and how long the rest will take at its pace so far.
  // A job is known by `what` and `total`, and `detail` ends its line.
  void show_progress(std::string_view what, int64_t done, int64_t total,
                     std::string_view detail = {});
  // Collective, between the rounds of such a job: also calls `check_stop`.
  void advance(std::string_view what, int64_t done, int64_t total);

  const World& world;
  Console& console;
  Device& device;
  std::function<void()> check_stop;  // collective; throws on all ranks or on none
  int64_t spare_bytes = 0;           // of a GPU's memory, in which features may stay between uses

 private:
  struct Job {
    std::string what;
    int64_t total = 0;
    int64_t first_done = 0;  // when the clock started
    int64_t done = 0;
    Stopwatch clock;
  };

  int threads_;
  std::unique_ptr<Backend> host_;
  mutable cpu::ThreadPool pool_;
  Job job_;
  Stopwatch since_shown_;
};

}  // namespace simclr
