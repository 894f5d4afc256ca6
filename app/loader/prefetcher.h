#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace simclr {

// A thread that fills a ring of the caller's slots for steps [first_step, end_step), in order, as
// far ahead as free slots allow. The consumer may hold several slots, but not ask for one more
// while it holds them all. Destroy this before the slots; that waits for the fill in progress.
class Prefetcher {
 public:
  using Fill = std::function<void(int64_t step, int slot)>;

  Prefetcher(int slots, int64_t first_step, int64_t end_step, Fill fill);
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  // Waits for the next step and returns its slot. If filling that step threw, rethrows; the steps
  // before it are delivered first, so how far the thread was ahead changes nothing.
  int take();

  // Whether take() would return at once.
  bool is_ready();

  // Frees the oldest slot that was taken.
  void give_back();

 private:
  void run();

  int slots_;
  int64_t first_step_;
  int64_t steps_;
  Fill fill_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t filled_ = 0;
  int64_t taken_ = 0;
  int64_t given_back_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;

  std::thread thread_;  // last, so that it starts with the rest in place
};

}  // namespace simclr
