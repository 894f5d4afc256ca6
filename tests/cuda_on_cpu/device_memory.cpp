#include "tests/cuda_on_cpu/device_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <map>
#include <new>

#include "tests/cuda_on_cpu/machine.h"

namespace cuda_on_cpu {
namespace {

constexpr size_t kArenaBytes = size_t{1} << 40;
constexpr size_t kPageBytes = 4096;
constexpr size_t kBandBytes = 256;  // also CUDA's alignment
constexpr int kFresh = 0xFF;

// Device memory, and then its shadow.
struct Arena {
  std::byte* start = static_cast<std::byte*>(mmap(
      nullptr, 2 * kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t used = 0;
  std::map<std::byte*, size_t, std::less<>> allocations;
  int accesses = 0;
};

Arena& arena() {
  static Arena instance;
  if (instance.start == MAP_FAILED) throw std::bad_alloc();
  return instance;
}

size_t span_of(size_t bytes) {
  return (bytes + 2 * kBandBytes + kPageBytes - 1) / kPageBytes * kPageBytes;
}

// From the first live allocation on: what lies before it stays shut for good.
void protect(int protection) {
  if (arena().allocations.empty()) return;
  std::byte* first = arena().allocations.begin()->first - kBandBytes;
  if (mprotect(first, arena().start + arena().used - first, protection) != 0) {
    report_fault("the host refused to map device memory");
  }
}

bool is_untouched(std::byte* band) {
  std::array<std::byte, kBandBytes> fresh;
  fresh.fill(std::byte{kFresh});
  ASAN_UNPOISON_MEMORY_REGION(band, kBandBytes);
  const bool untouched = std::memcmp(band, fresh.data(), kBandBytes) == 0;
  ASAN_POISON_MEMORY_REGION(band, kBandBytes);
  return untouched;
}

}  // namespace

void* allocate_device(size_t bytes) {
  if (bytes > kArenaBytes || span_of(bytes) > kArenaBytes - arena().used) return nullptr;
  std::byte* pages = arena().start + arena().used;
  for (std::byte* first : {pages, pages + kArenaBytes}) {
    if (mprotect(first, span_of(bytes), PROT_READ | PROT_WRITE) != 0) return nullptr;
  }
  std::byte* data = pages + kBandBytes;
  std::memset(pages, kFresh, kBandBytes + (settings().fresh_memory_is_zero ? 0 : bytes));
  std::memset(data + bytes, kFresh, kBandBytes);
  ASAN_POISON_MEMORY_REGION(pages, kBandBytes);
  ASAN_POISON_MEMORY_REGION(data + bytes, span_of(bytes) - kBandBytes - bytes);
  mprotect(pages, span_of(bytes), PROT_NONE);
  arena().used += span_of(bytes);
  arena().allocations[data] = bytes;
  return data;
}

void free_device(void* data) {
  const auto found = arena().allocations.find(static_cast<std::byte*>(data));
  if (found == arena().allocations.end()) return report_fault("freeing what was not allocated");
  const auto [start, bytes] = *found;
  if (!settings().fresh_memory_is_zero) ASAN_POISON_MEMORY_REGION(start, bytes);
  madvise(start - kBandBytes, span_of(bytes), MADV_DONTNEED);
  madvise(start - kBandBytes + kArenaBytes, span_of(bytes), MADV_DONTNEED);
  arena().allocations.erase(found);
}

size_t allocated_device_bytes() {
  size_t total = 0;
  for (const auto& [start, bytes] : arena().allocations) total += bytes;
  return total;
}

bool is_device_memory(const void* data, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(data);
  auto after = arena().allocations.upper_bound(first);
  if (after == arena().allocations.begin()) return false;
  const auto [start, size] = *--after;
  return first + bytes <= start + size;
}

Shadow device_memory_shadow() {
  return {{arena().start, kArenaBytes}, arena().start + kArenaBytes};
}

DeviceAccess::DeviceAccess() {
  if (arena().accesses++ == 0) protect(PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() {
  if (--arena().accesses > 0) return;
  for (const auto& [start, bytes] : arena().allocations) {
    if (!is_untouched(start - kBandBytes) || !is_untouched(start + bytes)) {
      report_fault("overrun of a device allocation of " + std::to_string(bytes) + " bytes");
    }
  }
  protect(PROT_NONE);
}

}  // namespace cuda_on_cpu
