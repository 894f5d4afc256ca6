#include "tests/cuda_on_cpu/shared_memory.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>

#include "tests/cuda_on_cpu/executor.h"

namespace cuda_on_cpu {
namespace {

constexpr size_t kWordBytes = 4;

[[noreturn]] void refuse(const char* what, uint32_t offset, const char* user = "") {
  fail_kernel(std::string(what) + user + " at byte " + std::to_string(offset) +
              " of shared memory");
}

}  // namespace

void SharedMemory::start_block(int bytes) {
  bytes_.resize(bytes);
  words_.assign(bytes / kWordBytes, {});
  landings_.clear();
  landing_of_row_.clear();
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
  Landing* landing = landing_at(offset);
  if (landing != nullptr) note_read(*landing, warp, offset);
  for (const Word* end = word + bytes / kWordBytes; landing == nullptr && word != end; ++word) {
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
  if (landing_at(offset) != nullptr) refuse("race: write to what the TMA fills", offset);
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

void SharedMemory::check_published(const Word& word, uint32_t offset, const char* user) const {
  if (word.in_flight) refuse("race: an asynchronous copy during a ", offset, user);
  if (word.written_at == 0) refuse("race: nobody has written for a ", offset, user);
  if (word.written_at >= block_barrier_) refuse("race: a write just before a ", offset, user);
  if (published_proxy_fences_.empty() || word.written_at >= published_proxy_fences_[word.writer]) {
    refuse("race: no proxy fence between a write and a ", offset, user);
  }
}

void SharedMemory::check_published(uint32_t offset, const char* user) {
  check_published(*words_at(offset, kWordBytes, kWordBytes), offset, user);
}

void SharedMemory::start_wgmma_read(int warp, uint32_t offset) {
  Word* word = words_at(offset, kChunkBytes, kChunkBytes);
  if (Landing* landing = landing_at(offset)) {
    note_read(*landing, warp, offset);
    ++landing->wgmma_reads;
    return;
  }
  for (const Word* end = word + kChunkBytes / kWordBytes; word != end; ++word) {
    check_published(*word, offset, "wgmma");
    ++word->wgmma_reads;
  }
}

void SharedMemory::finish_wgmma_read(int warp, uint32_t offset, void* to) {
  std::memcpy(to, &bytes_[offset], kChunkBytes);
  if (Landing* landing = landing_at(offset)) {
    --landing->wgmma_reads;
    return note_read(*landing, warp, offset);
  }
  for (size_t i = 0; i < kChunkBytes / kWordBytes; ++i) {
    Word& word = words_[offset / kWordBytes + i];
    --word.wgmma_reads;
    note_read(word, kSeveral, warp);
  }
}

SharedMemory::Landing* SharedMemory::landing_at(uint32_t offset) {
  const int index = landing_of_row_.empty() ? -1 : landing_of_row_[offset / kTmaRowBytes];
  return index < 0 ? nullptr : &landings_[index];
}

void SharedMemory::note_read(Landing& landing, int warp, uint32_t offset) {
  const WarpKnowledge& knowledge = knowledge_of(warp);
  if (!knowledge.has_seen_end(landing.phase)) refuse("race: read during a TMA copy", offset);
  landing.read_at[warp] = knowledge.arrivals[warp] + 1;
}

std::byte* SharedMemory::start_tma_write(int warp, uint32_t offset, size_t bytes, Phase phase) {
  const Word* words = words_at(offset, bytes, kTmaRowBytes);
  if (std::any_of(words, words + bytes / kWordBytes,
                  [](const Word& word) { return word.written_at != 0; })) {
    refuse("race: a TMA copy to what threads write", offset);
  }
  landing_of_row_.resize(bytes_.size() / kTmaRowBytes + 1, -1);
  const WarpTimes& known = knowledge_of(warp).arrivals;
  for (uint32_t row = offset; row < offset + bytes; row += kTmaRowBytes) {
    if (const Landing* old = landing_at(row)) {
      if (old->wgmma_reads != 0) refuse("race: write to an operand of a wgmma in flight", row);
      if (!has_anyone_seen_end(old->phase)) refuse("race: two TMA copies in flight", row);
      if (!std::ranges::equal(old->read_at, known, std::less_equal())) {
        refuse("race: a TMA copy after a read", row);
      }
    }
    landing_of_row_[row / kTmaRowBytes] = static_cast<int>(landings_.size());
  }
  landings_.push_back({phase});
  return &bytes_[offset];
}

void SharedMemory::check_tma_has_landed() const {
  for (const Landing& landing : landings_) {
    if (!has_anyone_seen_end(landing.phase)) fail_kernel("a block ended with a TMA copy in flight");
  }
}

}  // namespace cuda_on_cpu
