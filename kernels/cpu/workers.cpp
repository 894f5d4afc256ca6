#include "kernels/cpu/workers.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

namespace simclr::cpu {

Buffer allocate_aligned(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kHugePage = 2 << 20;
  const bool large = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? kHugePage : kCacheLine, std::max<size_t>(bytes, 1)) != 0) {
    throw std::bad_alloc();
  }
  if (large) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [](std::byte* pointer) { std::free(pointer); }};
}

void Scratch::reserve(size_t floats) {
  if (floats <= floats_) return;
  buffer_.reset();
  buffer_ = allocate_aligned(floats * sizeof(float));
  floats_ = floats;
}

void Workers::reserve(size_t shared_floats, size_t floats_per_thread) {
  shared_.reserve(shared_floats);
  for (Scratch& scratch : own_) scratch.reserve(floats_per_thread);
}

std::span<double> Workers::partial_sums(size_t count) {
  partial_sums_.assign(count, 0);
  return partial_sums_;
}

}  // namespace simclr::cpu
