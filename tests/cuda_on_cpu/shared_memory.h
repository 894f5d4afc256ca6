// A block's shared memory, with a detector of races, overruns and reads of what nobody wrote.
//
// Two accesses to a word by different threads, one of them a write, race unless a barrier of the
// block lies between them, or they are lanes of one warp and a barrier of that warp does. The
// verdict is the same in whatever order the threads ran.
//
// A wgmma sees a word only if its writer has since passed a proxy fence and then a barrier of the
// block. It may read the word at any time until its warp has waited for it.
//
// What the TMA writes, a warp may read once it has seen the end of the copy's phase of its
// mbarrier. The next copy to the same place must know, through mbarriers, that all those reads are
// over.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/cuda_on_cpu/mbarrier.h"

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
  void start_wgmma_read(int warp, uint32_t offset);
  void finish_wgmma_read(int warp, uint32_t offset, void* to);

  // Returns where the bytes go. Both numbers are multiples of kTmaRowBytes.
  std::byte* start_tma_write(int warp, uint32_t offset, size_t bytes, Phase phase);
  void check_tma_has_landed() const;
  // For a word that the async proxy is about to use.
  void check_published(uint32_t offset, const char* user);

  static constexpr size_t kTmaRowBytes = 128;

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

  // One copy of the TMA.
  struct Landing {
    Phase phase;
    WarpTimes read_at{};  // by each warp's own count of its arrivals; 0 for never
    int wgmma_reads = 0;
  };

  // Null unless the TMA wrote there.
  Landing* landing_at(uint32_t offset);
  static void note_read(Landing& landing, int warp, uint32_t offset);
  void check_published(const Word& word, uint32_t offset, const char* user) const;

  Word* words_at(uint32_t offset, size_t bytes, size_t alignment);
  bool is_past(uint32_t time, int other_warp, int warp) const;
  void note_read(Word& word, int thread, int warp) const;

  std::vector<std::byte> bytes_;
  std::vector<Word> words_;
  std::vector<Landing> landings_;
  std::vector<int> landing_of_row_;  // -1 for none; empty until the first copy
  uint32_t clock_ = 0;
  uint32_t block_barrier_ = 0;
  std::array<uint32_t, 32> warp_barriers_{};
  // By thread, the time of its last proxy fence, and of its last one before the block's barrier.
  std::vector<uint32_t> proxy_fences_;
  std::vector<uint32_t> published_proxy_fences_;
};

}  // namespace cuda_on_cpu
