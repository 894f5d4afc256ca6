#include "tests/cuda_on_cpu/block_races.h"

#include <algorithm>
#include <bit>
#include <string>

#include "tests/cuda_on_cpu/device_memory.h"
#include "tests/cuda_on_cpu/executor.h"

namespace cuda_on_cpu {
namespace {

constexpr size_t kLineBytes = 32;

[[noreturn, gnu::noinline]] void refuse(Access access, bool was_written) {
  fail_kernel(std::string("race between blocks: ") + (access == Access::kRead ? "read" : "write") +
              " after " + (was_written ? "write" : "read") + " of device memory");
}

}  // namespace

// What one launch has done to 32 bytes, with a bit for each.
struct alignas(kLineBytes) BlockRaces::Line {
  struct Bytes {
    uint32_t read;
    uint32_t written;
  };

  uint64_t block;  // the last to come here
  Bytes by_earlier_blocks;
  Bytes by_all_blocks;
};

void BlockRaces::start_launch() {
  static_assert(sizeof(Line) == kLineBytes);
  const Shadow shadow = device_memory_shadow();
  start_ = reinterpret_cast<uintptr_t>(shadow.memory.data());
  size_ = shadow.memory.size();
  lines_ = reinterpret_cast<Line*>(shadow.notes);
  last_block_before_launch_ = block_;
}

void BlockRaces::note_device_memory(Access access, size_t offset, size_t bytes) {
  while (bytes > 0) {
    const size_t count = std::min(bytes, kLineBytes - offset % kLineBytes);
    const auto mask = static_cast<uint32_t>(((uint64_t{1} << count) - 1) << offset % kLineBytes);
    Line& line = lines_[offset / kLineBytes];
    if (line.block != block_) {
      if (line.block <= last_block_before_launch_) line.by_all_blocks = {};
      line.by_earlier_blocks = line.by_all_blocks;
      line.block = block_;
    }
    if ((line.by_earlier_blocks.written & mask) != 0) refuse(access, true);
    if (access == Access::kRead) {
      touched_bytes_ += std::popcount(mask & ~line.by_all_blocks.read);
      line.by_all_blocks.read |= mask;
    } else {
      if ((line.by_earlier_blocks.read & mask) != 0) refuse(access, false);
      touched_bytes_ += std::popcount(mask & ~line.by_all_blocks.written);
      line.by_all_blocks.written |= mask;
    }
    offset += count;
    bytes -= count;
  }
}

}  // namespace cuda_on_cpu
