#pragma once

#include <cstdint>
#include <span>

#include "app/runtime/collectives.h"

namespace simclr {

// Sums a flat gradient over all ranks in pieces, each started as soon as the backward pass has
// filled it. Every rank's gradient is already its share of the global mean loss, so nothing is
// divided.
class GradientBuckets {
 public:
  // `wire` is empty, or as long as the gradients; see Collectives::all_reduce_async.
  GradientBuckets(Collectives& collectives, std::span<float> gradients, int64_t bucket_bytes,
                  std::span<uint16_t> wire = {})
      : collectives_(collectives),
        unsent_(gradients),
        wire_(wire),
        bucket_size_(bucket_bytes / static_cast<int64_t>(sizeof(float))) {}

  // Everything from `first` to the end is complete.
  void ready_from(int64_t first) {
    while (std::ssize(unsent_) - first >= bucket_size_) send_last(bucket_size_);
  }

  void finish() {
    ready_from(0);
    if (!unsent_.empty()) send_last(unsent_.size());
    collectives_.wait_all();
  }

 private:
  void send_last(size_t count) {
    collectives_.all_reduce_async(
        unsent_.last(count), wire_.empty() ? wire_ : wire_.subspan(unsent_.size() - count, count));
    unsent_ = unsent_.first(unsent_.size() - count);
  }

  Collectives& collectives_;
  std::span<float> unsent_;
  std::span<uint16_t> wire_;
  int64_t bucket_size_;
};

}  // namespace simclr
