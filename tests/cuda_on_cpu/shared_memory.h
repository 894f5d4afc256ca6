// A block's shared memory, with a detector of races, overruns and reads of what nobody wrote.
//
// Two accesses to a word by different threads, one of them a write, race unless a barrier of the
// block lies between them, or they are lanes of one warp and a barrier of that warp does. The
// verdict is the same in whatever order the threads ran.
//
// A wgmma sees a word only if its writer has since passed a proxy fence and then a barrier of the
// block. It may read the word at any time until its warp has waited for it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace cuda_on_cpu {

class SharedMemory {
 public:
  void start_block(int bytes);
  void pass_block_barrier();
  void pass_warp_barrier(int warp) { warp_barriers_[warp] = ++clock_; }
  void pass_proxy_fence(int thread);

  // Each of these ends the kernel with a fault if the access is wrong.
  void read(int thread, uint32_t offset, void* to, size_t bytes, size_t alignment);
  void write(int thread, uint32_t offset, const void* from, size_t bytes, size_t alignment);
  // Between these two, the 16 bytes of an asynchronous copy belong to nobody.
  void cp_async(int thread, uint32_t offset);
  void finish_copy(int thread, uint32_t offset, const void* from);
  // Between these two, nobody may write the 16 bytes that a warp's wgmma reads.
  void start_wgmma_read(uint32_t offset);
  void finish_wgmma_read(int warp, uint32_t offset, void* to);

 private:
  static constexpr int16_t kSeveral = -1;

  struct Word {
    uint32_t written_at = 0;  // never
    uint32_t read_at = 0;
    int16_t writer = 0;
    // Of the reads that no barrier has yet put in the past; kSeveral unless they share one.
    int16_t reader = 0;
    int8_t reading_warp = 0;
    bool in_flight = false;
    uint16_t wgmma_reads = 0;  // that have started and not finished
  };

  Word* words_at(uint32_t offset, size_t bytes, size_t alignment);
  bool is_past(uint32_t time, int other_warp, int warp) const;
  void note_read(Word& word, int thread, int warp) const;

  std::vector<std::byte> bytes_;
  std::vector<Word> words_;
  uint32_t clock_ = 0;
  uint32_t block_barrier_ = 0;
  std::array<uint32_t, 32> warp_barriers_{};
  // By thread, the time of its last proxy fence, and of its last one before the block's barrier.
  std::vector<uint32_t> proxy_fences_;
  std::vector<uint32_t> published_proxy_fences_;
};

}  // namespace cuda_on_cpu
