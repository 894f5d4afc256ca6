#pragma once

#include <cstdint>

namespace simclr {

// A shuffle of [0, size) that is a function of (seed, epoch) and takes no memory: a Feistel network
// keyed through Philox, applied again while its result is out of range.
class Permutation {
 public:
  Permutation(int64_t size, uint64_t seed, int64_t epoch);
  int64_t operator()(int64_t position) const;

 private:
  uint64_t size_;
  uint64_t seed_;
  uint64_t epoch_;
  int half_bits_;
};

}  // namespace simclr
