#include "tests/cuda_on_cpu/shared_memory.h"

#include <cstring>
#include <string>

#include "tests/cuda_on_cpu/executor.h"

namespace cuda_on_cpu {
namespace {

constexpr size_t kWordBytes = 4;

[[noreturn]] void refuse(const char* what, uint32_t offset) {
  fail_kernel(std::string(what) + " at byte " + std::to_string(offset) + " of shared memory");
}

}  // namespace

void SharedMemory::start_block(int bytes) {
  bytes_.resize(bytes);
  words_.assign(bytes / kWordBytes, {});
  clock_ = block_barrier_ = 1;
  warp_barriers_ = {};
  proxy_fences_.clear();
  published_proxy_fences_.clear();
}

void SharedMemory::pass_block_barrier() {
  block_barrier_ = ++clock_;
  published_proxy_fences_ = proxy_fences_;
}

void SharedMemory::pass_proxy_fence(int thread) {
  proxy_fences_.resize(blockDim.x);
  proxy_fences_[thread] = ++clock_;
}

SharedMemory::Word* SharedMemory::words_at(uint32_t offset, size_t bytes, size_t alignment) {
  if (offset % alignment != 0 || alignment < kWordBytes) refuse("misaligned access", offset);
  if (offset + bytes > bytes_.size()) refuse("overrun", offset);
  return &words_[offset / kWordBytes];
}

bool SharedMemory::is_past(uint32_t time, int other_warp, int warp) const {
  return time < block_barrier_ || (other_warp == warp && time < warp_barriers_[warp]);
}

void SharedMemory::note_read(Word& word, int thread, int warp) const {
  const bool is_first = is_past(word.read_at, word.reading_warp, warp);
  word.reader = static_cast<int16_t>(is_first || word.reader == thread ? thread : kSeveral);
  word.reading_warp = static_cast<int8_t>(is_first || word.reading_warp == warp ? warp : kSeveral);
  word.read_at = clock_;
}

void SharedMemory::read(int thread, uint32_t offset, void* to, size_t bytes, size_t alignment) {
  const int warp = thread / kLanes;
  Word* word = words_at(offset, bytes, alignment);
  for (const Word* end = word + bytes / kWordBytes; word != end; ++word) {
    if (word->in_flight) refuse("race: read during an asynchronous copy", offset);
    if (word->written_at == 0) refuse("race: read of what nobody has written", offset);
    if (word->writer != thread && !is_past(word->written_at, word->writer / kLanes, warp)) {
      refuse("race: read after write", offset);
    }
    note_read(*word, thread, warp);
  }
  std::memcpy(to, &bytes_[offset], bytes);
}

void SharedMemory::write(int thread, uint32_t offset, const void* from, size_t bytes,
                         size_t alignment) {
  const int warp = thread / kLanes;
  Word* word = words_at(offset, bytes, alignment);
  for (const Word* end = word + bytes / kWordBytes; word != end; ++word) {
    if (word->in_flight) refuse("race: write during an asynchronous copy", offset);
    if (word->wgmma_reads != 0) refuse("race: write to an operand of a wgmma in flight", offset);
    if (word->writer != thread && !is_past(word->written_at, word->writer / kLanes, warp)) {
      refuse("race: write after write", offset);
    }
    if (word->reader != thread && !is_past(word->read_at, word->reading_warp, warp)) {
      refuse("race: write after read", offset);
    }
    word->writer = static_cast<int16_t>(thread);
    word->written_at = clock_;
  }
  std::memcpy(&bytes_[offset], from, bytes);
}

void SharedMemory::cp_async(int thread, uint32_t offset) {
  const std::array<std::byte, kChunkBytes> undefined{};
  write(thread, offset, undefined.data(), kChunkBytes, kChunkBytes);
  for (size_t i = 0; i < kChunkBytes / kWordBytes; ++i) {
    words_[offset / kWordBytes + i].in_flight = true;
  }
}

void SharedMemory::finish_copy(int thread, uint32_t offset, const void* from) {
  for (size_t i = 0; i < kChunkBytes / kWordBytes; ++i) {
    words_[offset / kWordBytes + i].in_flight = false;
  }
  write(thread, offset, from, kChunkBytes, kChunkBytes);
}

void SharedMemory::start_wgmma_read(uint32_t offset) {
  Word* word = words_at(offset, kChunkBytes, kChunkBytes);
  for (const Word* end = word + kChunkBytes / kWordBytes; word != end; ++word) {
    if (word->in_flight) refuse("race: wgmma during an asynchronous copy", offset);
    if (word->written_at == 0) refuse("race: wgmma on what nobody has written", offset);
    if (word->written_at >= block_barrier_) refuse("race: wgmma after write", offset);
    if (published_proxy_fences_.empty() ||
        word->written_at >= published_proxy_fences_[word->writer]) {
      refuse("race: no proxy fence between a write and a wgmma", offset);
    }
    ++word->wgmma_reads;
  }
}

void SharedMemory::finish_wgmma_read(int warp, uint32_t offset, void* to) {
  for (size_t i = 0; i < kChunkBytes / kWordBytes; ++i) {
    Word& word = words_[offset / kWordBytes + i];
    --word.wgmma_reads;
    note_read(word, kSeveral, warp);
  }
  std::memcpy(to, &bytes_[offset], kChunkBytes);
}

}  // namespace cuda_on_cpu
