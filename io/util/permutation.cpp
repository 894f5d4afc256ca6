#include "io/util/permutation.h"

#include <Random123/philox.h>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

namespace simclr {
namespace {

// Four rounds suffice for wide halves. Narrow ones mix slowly, so they get more rounds and a floor.
constexpr uint64_t kRounds = 8;
constexpr int kMinimumHalfBits = 4;
constexpr uint64_t kShuffleStream = 0x73687566666c65;  // "shuffle"

}  // namespace

Permutation::Permutation(int64_t size, uint64_t seed, int64_t epoch)
    : size_(size),
      seed_(seed),
      epoch_(epoch),
      half_bits_(std::max(kMinimumHalfBits, static_cast<int>(std::bit_width(size_ - 1) + 1) / 2)) {}

int64_t Permutation::operator()(int64_t position) const {
  auto value = static_cast<uint64_t>(position);
  if (value >= size_) throw std::out_of_range("a position outside the permutation");
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  do {
    uint64_t left = value >> half_bits_;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t noise =
          r123::Philox4x64()({{right, round, epoch_, 0}}, {{seed_, kShuffleStream}})[0];
      left = std::exchange(right, (left + noise) & mask);
    }
    value = left << half_bits_ | right;
  } while (value >= size_);
  return static_cast<int64_t>(value);
}

}  // namespace simclr
