// Detects races between the blocks of one launch, in device memory.
//
// No kernel uses atomics or a grid barrier, so two blocks race whenever one writes a byte that the
// other reads or writes. The verdict is the same in whatever order the blocks ran.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuda_on_cpu {

enum class Access : uint8_t { kRead, kWrite };

class BlockRaces {
 public:
  void start_launch();
  void start_block() { ++block_; }

  // Ends the kernel with a fault if an earlier block races with this access. The address may be
  // any; this is called for every load and store of a kernel, and most are of its local variables.
  void note(Access access, const void* address, size_t bytes) {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - start_;
    if (offset < size_) note_device_memory(access, offset, bytes);
  }

  // Summed over launches: the distinct bytes of device memory read, plus those written.
  int64_t touched_bytes() const { return touched_bytes_; }

 private:
  struct Line;

  void note_device_memory(Access access, size_t offset, size_t bytes);

  uintptr_t start_ = 0;  // of all device memory
  size_t size_ = 0;
  Line* lines_ = nullptr;
  // Blocks are numbered in the order in which they run, through all launches.
  uint64_t block_ = 0;
  uint64_t last_block_before_launch_ = 0;
  int64_t touched_bytes_ = 0;
};

inline constinit BlockRaces block_races;

}  // namespace cuda_on_cpu
