// Which images make up each step. Nothing here depends on the number of ranks but rank_slice().
#pragma once

#include <cstdint>
#include <span>

namespace simclr {

// Positions [first, first + count) of a global batch.
struct BatchSlice {
  int64_t first = 0;
  int64_t count = 0;
};

// The slices follow each other in rank order, and the lower ranks take what does not divide.
BatchSlice rank_slice(int64_t batch_size, int rank, int ranks);

// Steps count from 0 over the whole run. An epoch's last, partial batch is dropped.
class Sampler {
 public:
  // Throws InputError if there are fewer images than a batch.
  Sampler(int64_t images, int64_t batch_size, uint64_t seed);

  int64_t steps_per_epoch() const { return images_ / batch_size_; }
  int64_t epoch(int64_t step) const { return step / steps_per_epoch(); }

  // The images at positions [first, first + out.size()) of the step's global batch.
  void indices(int64_t step, int64_t first, std::span<int64_t> out) const;

 private:
  int64_t images_;
  int64_t batch_size_;
  uint64_t seed_;
};

}  // namespace simclr
