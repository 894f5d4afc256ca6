#include "io/dataset/sampler.h"

#include <Random123/philox.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "io/util/input_error.h"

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

BatchSlice rank_slice(int64_t batch_size, int rank, int ranks) {
  const int64_t each = batch_size / ranks;
  const int64_t extra = batch_size % ranks;
  return {.first = rank * each + std::min<int64_t>(rank, extra),
          .count = each + (rank < extra ? 1 : 0)};
}

Sampler::Sampler(int64_t images, int64_t batch_size, uint64_t seed)
    : images_(images), batch_size_(batch_size), seed_(seed) {
  if (batch_size < 1) throw std::logic_error("an empty batch");
  if (images < batch_size) {
    throw InputError(fmt::format(
        "The data has {0} images, fewer than one batch of {1}. Use --batch-size {0} or less.",
        images, batch_size));
  }
}

void Sampler::indices(int64_t step, int64_t first, std::span<int64_t> out) const {
  const Permutation shuffled(images_, seed_, epoch(step));
  int64_t position = step % steps_per_epoch() * batch_size_ + first;
  for (int64_t& index : out) index = shuffled(position++);
}

}  // namespace simclr
