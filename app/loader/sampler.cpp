#include "app/loader/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "io/util/input_error.h"
#include "io/util/permutation.h"

namespace simclr {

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
