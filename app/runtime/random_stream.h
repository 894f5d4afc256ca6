// All random numbers of a run. A stream is a function of the seed and of what it is for, never of a
// rank or a thread.
#pragma once

#include <Random123/philox.h>

#include <cmath>
#include <cstdint>
#include <numbers>

namespace simclr {

enum class Purpose : uint8_t { kWeights = 1, kViews, kValidationViews, kFineTuningViews };

class RandomStream {
 public:
  RandomStream(uint64_t seed, Purpose purpose, uint64_t a, uint64_t b = 0, uint64_t c = 0)
      : key_{{seed, static_cast<uint64_t>(purpose)}}, counter_{{0, a, b, c}} {}

  // In [0, 1).
  double uniform() {
    if (used_ == block_.size()) {
      block_ = r123::Philox4x64()(counter_, key_);
      ++counter_[0];
      used_ = 0;
    }
    return static_cast<double>(block_[used_++] >> 11) * 0x1p-53;
  }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  int64_t below(int64_t count) {
    return static_cast<int64_t>(uniform() * static_cast<double>(count));
  }
  bool chance(double probability) { return uniform() < probability; }

  // A seed for draws that a kernel makes. It is no part of the stream, and does not advance it.
  uint64_t key() const {
    r123::Philox4x64::ctr_type last = counter_;
    last[0] = ~uint64_t{0};
    return r123::Philox4x64()(last, key_)[0];
  }

  float normal() {
    const float radius = std::sqrt(-2 * std::log(static_cast<float>(1 - uniform())));
    return radius * std::cos(static_cast<float>(2 * std::numbers::pi * uniform()));
  }

 private:
  r123::Philox4x64::key_type key_;
  r123::Philox4x64::ctr_type counter_;
  r123::Philox4x64::ctr_type block_{};
  size_t used_ = 4;
};

}  // namespace simclr
