#include "app/loader/prefetcher.h"

#include <stdexcept>
#include <utility>

namespace simclr {

Prefetcher::Prefetcher(int slots, int64_t first_step, int64_t end_step, Fill fill)
    : slots_(slots),
      first_step_(first_step),
      steps_(end_step - first_step),
      fill_(std::move(fill)),
      thread_([this] { run(); }) {}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

int Prefetcher::take() {
  std::unique_lock lock(mutex_);
  if (taken_ >= steps_) throw std::logic_error("a step past the prefetcher's last");
  if (taken_ - given_back_ >= slots_) throw std::logic_error("every prefetch slot is held");
  changed_.wait(lock, [this] { return filled_ > taken_ || failure_; });
  if (filled_ == taken_) std::rethrow_exception(failure_);
  return static_cast<int>(taken_++ % slots_);
}

bool Prefetcher::is_ready() {
  const std::lock_guard lock(mutex_);
  return filled_ > taken_ || failure_;
}

void Prefetcher::give_back() {
  const std::lock_guard lock(mutex_);
  if (given_back_ == taken_) throw std::logic_error("no prefetch slot is held");
  ++given_back_;
  changed_.notify_all();
}

void Prefetcher::run() {
  std::unique_lock lock(mutex_);
  while (filled_ < steps_ && !failure_) {
    changed_.wait(lock, [this] { return stopping_ || filled_ - given_back_ < slots_; });
    if (stopping_) return;
    const int64_t next = filled_;
    std::exception_ptr failure;
    lock.unlock();
    try {
      fill_(first_step_ + next, static_cast<int>(next % slots_));
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = std::move(failure);
    if (!failure_) ++filled_;
    changed_.notify_all();
  }
}

}  // namespace simclr
