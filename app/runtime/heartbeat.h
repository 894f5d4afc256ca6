// A rank's signs of life, for the watchdog's thread and for the log.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace simclr {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

enum class Activity : uint8_t {
  kComputing,
  kWaitingForRanks,
  kWaitingForDevice,
  kReadingData,
  kSaving,
  kCount
};

class Heartbeat {
 public:
  // Marks a stretch of the main thread's time, whose end is a sign of life. Stretches do not nest.
  class During {
   public:
    During(Heartbeat& heartbeat, Activity activity) : heartbeat_(heartbeat) {
      heartbeat.activity_ = activity;
    }
    ~During() {
      heartbeat_.seconds_[static_cast<int>(heartbeat_.activity_.exchange(Activity::kComputing))] +=
          clock_.seconds();
      ++heartbeat_.beats_;
    }
    During(const During&) = delete;
    During& operator=(const During&) = delete;

   private:
    Heartbeat& heartbeat_;
    Stopwatch clock_;
  };

  uint64_t beats() const { return beats_; }
  Activity activity() const { return activity_; }
  // For the main thread only.
  double seconds_spent(Activity activity) const { return seconds_[static_cast<int>(activity)]; }

 private:
  std::atomic<uint64_t> beats_ = 0;
  std::atomic<Activity> activity_ = Activity::kComputing;
  double seconds_[static_cast<int>(Activity::kCount)] = {};
};

}  // namespace simclr
