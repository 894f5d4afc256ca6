#include "tests/cuda_on_cpu/executor.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <boost/context/detail/fcontext.hpp>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "tests/cuda_on_cpu/block_races.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/mbarrier.h"
#include "tests/cuda_on_cpu/wgmma.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace cuda_on_cpu {
namespace {

namespace context = boost::context::detail;

constexpr size_t kStackBytes = 128 << 10;
constexpr size_t kGuardBytes = 4096;
constexpr uint32_t kWholeWarp = 0xFFFFFFFF;

struct PendingCopy {
  uint32_t offset;
  const void* source;  // null for zeros
  int group;
};

struct Fiber {
  context::fcontext_t resume = nullptr;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  int thread = 0;
  int open_group = 0;
  std::vector<PendingCopy> copies;
};

struct Warp {
  uint32_t runnable = 0;
  uint32_t arrived = 0;
  uint32_t sleeping = 0;
  WarpInstruction instruction = nullptr;
  std::array<void*, kLanes> operands{};
};

// A barrier's place in the source.
struct Site {
  const char* file = nullptr;
  int line = 0;
  bool dropped = false;
};

struct Executor {
  const KernelLaunch* launch = nullptr;
  Fiber host;
  Fiber* running = &host;
  std::array<Fiber, kMostThreads> fibers;
  std::array<Warp, kMostThreads / kLanes> warps;
  std::vector<int> warp_order;
  bool lanes_descend = false;
  int unfinished = 0;
  int at_barrier = 0;
  Site barrier;
  std::vector<Site> sites;
  SharedMemory shared;
  std::mt19937 generator{1};
} executor;

// AddressSanitizer has to be told whose stack is in use.
#ifdef __SANITIZE_ADDRESS__
void announce_leaving(const Fiber& to) {
  __sanitizer_start_switch_fiber(nullptr, to.stack, to.stack_bytes);
}
void announce_arrival(Fiber& from) {
  __sanitizer_finish_switch_fiber(nullptr, &from.stack, &from.stack_bytes);
}
#else
void announce_leaving(const Fiber& /*to*/) {}
void announce_arrival(Fiber& /*from*/) {}
#endif

void arrive(context::transfer_t transfer) {
  Fiber& from = *static_cast<Fiber*>(transfer.data);
  from.resume = transfer.fctx;
  announce_arrival(from);
}

void switch_to(Fiber& to) {
  Fiber* from = executor.running;
  if (&to == from) return;
  executor.running = &to;
  threadIdx.x = to.thread;
  announce_leaving(to);
  arrive(context::jump_fcontext(to.resume, from));
}

Warp& own_warp() { return executor.warps[executor.running->thread / kLanes]; }
uint32_t own_lane_bit() { return 1U << executor.running->thread % kLanes; }

Fiber& next_lane(int warp) {
  const uint32_t lanes = executor.warps[warp].runnable;
  const int lane = executor.lanes_descend ? std::bit_width(lanes) - 1 : std::countr_zero(lanes);
  return executor.fibers[warp * kLanes + lane];
}

void switch_to_any_warp() {
  for (const int warp : executor.warp_order) {
    if (executor.warps[warp].runnable != 0) return switch_to(next_lane(warp));
  }
  if (executor.unfinished > 0) fail_kernel("deadlock: some threads miss a barrier or a shuffle");
  switch_to(executor.host);
}

void suspend() {
  own_warp().runnable &= ~own_lane_bit();
  if (own_warp().runnable == 0) return switch_to_any_warp();
  switch_to(next_lane(executor.running->thread / kLanes));
}

template <class T>
void put_in_order(std::vector<T>& turns) {
  std::iota(turns.begin(), turns.end(), 0);
  if (settings().order == Order::kDescending) std::reverse(turns.begin(), turns.end());
  if (settings().order == Order::kShuffled) {
    std::shuffle(turns.begin(), turns.end(), executor.generator);
  }
}

void release_block() {
  executor.at_barrier = 0;
  put_in_order(executor.warp_order);
  for (const int warp : executor.warp_order) executor.warps[warp].runnable = kWholeWarp;
  executor.lanes_descend = settings().order == Order::kShuffled
                               ? executor.generator() % 2 == 0
                               : settings().order == Order::kDescending;
}

void run_thread(context::transfer_t transfer) {
  arrive(transfer);
  executor.launch->body();
  if (!executor.running->copies.empty()) fail_kernel("a thread ended with a copy in flight");
  check_wgmma_at_exit(executor.unfinished == 1);
  if (executor.unfinished == 1) executor.shared.check_tma_has_landed();
  --executor.unfinished;
  suspend();
}

void start_fiber(int thread) {
  Fiber& fiber = executor.fibers[thread];
  if (fiber.stack == nullptr) {
    void* pages = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    mprotect(pages, kGuardBytes, PROT_NONE);
    fiber.stack = static_cast<char*>(pages) + kGuardBytes;
    fiber.stack_bytes = kStackBytes;
  }
  char* bottom = static_cast<char*>(const_cast<void*>(fiber.stack));
  ASAN_UNPOISON_MEMORY_REGION(bottom, kStackBytes);  // its last owner never returned
  fiber.thread = thread;
  fiber.open_group = 0;
  fiber.copies.clear();
  // Stack tops at one offset within their pages would share a few cache sets.
  const size_t height = kStackBytes - static_cast<size_t>(thread % kLanes) * 128;
  fiber.resume = context::make_fcontext(bottom + height, height, run_thread);
}

void run_block(const KernelLaunch& launch) {
  block_races.start_block();
  reset_wgmma();
  reset_mbarriers();
  executor.shared.start_block(std::max(0, launch.shared_bytes - settings().missing_shared_bytes));
  for (int thread = 0; thread < launch.threads; ++thread) start_fiber(thread);
  for (const int warp : executor.warp_order) executor.warps[warp] = {};
  executor.unfinished = launch.threads;
  release_block();
  switch_to_any_warp();
}

Site site_at(const char* file, int line) {
  for (const Site& site : executor.sites) {
    if (site.line == line && site.file == file) return site;
  }
  const char* slash = std::strrchr(file, '/');
  const std::string name = (slash != nullptr ? slash + 1 : file) + (':' + std::to_string(line));
  record().barriers.insert(name);
  return executor.sites.emplace_back(Site{file, line, name == settings().dropped_barrier});
}

}  // namespace

void run_kernel(const KernelLaunch& launch) {
  executor.launch = &launch;
  executor.sites.clear();
  block_races.start_launch();
  executor.warp_order.resize(launch.threads / kLanes);
  std::iota(executor.warp_order.begin(), executor.warp_order.end(), 0);
  gridDim = launch.grid;
  blockDim = dim3(launch.threads);
  std::vector<unsigned> blocks(size_t{gridDim.x} * gridDim.y * gridDim.z);
  put_in_order(blocks);
  for (const unsigned block : blocks) {
    if (!fault().empty()) return;
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    if (!settings().runs_block || settings().runs_block(blockIdx, gridDim)) run_block(launch);
  }
}

void fail_kernel(std::string what) {
  report_fault(what + ", in thread " + std::to_string(threadIdx.x) + " of block " +
               std::to_string(blockIdx.x) + " of " + executor.launch->name);
  std::string().swap(what);  // this stack is never unwound
  switch_to(executor.host);
  std::abort();
}

SharedMemory& shared_memory() { return executor.shared; }

void block_barrier(const char* file, int line) {
  const Site site = site_at(file, line);
  if (site.dropped) return;
  if (executor.at_barrier > 0 && executor.barrier.line != line) {
    fail_kernel("threads wait at different barriers");
  }
  executor.barrier = site;
  if (++executor.at_barrier < executor.launch->threads) return suspend();
  executor.shared.pass_block_barrier();
  release_block();
  switch_to_any_warp();
}

void warp_barrier(const char* file, int line) {
  if (site_at(file, line).dropped) return;
  run_with_warp(
      [](void* const* /*operands*/) {
        executor.shared.pass_warp_barrier(executor.running->thread / kLanes);
      },
      nullptr);
}

void run_with_warp(WarpInstruction instruction, void* operands) {
  Warp& warp = own_warp();
  if (warp.arrived != 0 && warp.instruction != instruction) {
    fail_kernel("the lanes of a warp are at different instructions");
  }
  warp.instruction = instruction;
  warp.operands[executor.running->thread % kLanes] = operands;
  warp.arrived |= own_lane_bit();
  if (warp.arrived != kWholeWarp) return suspend();
  instruction(warp.operands.data());
  warp.arrived = 0;
  warp.runnable = kWholeWarp;
  switch_to(next_lane(executor.running->thread / kLanes));
}

void sleep_until_woken() {
  own_warp().sleeping |= own_lane_bit();
  suspend();
}

void wake_sleepers() {
  for (const int index : executor.warp_order) {
    Warp& warp = executor.warps[index];
    warp.runnable |= std::exchange(warp.sleeping, 0);
  }
}

void cp_async(uint32_t offset, const void* source, bool present) {
  if (reinterpret_cast<uintptr_t>(source) % kChunkBytes != 0) fail_kernel("misaligned copy source");
  if (present) block_races.note(Access::kRead, source, kChunkBytes);
  Fiber& fiber = *executor.running;
  executor.shared.cp_async(fiber.thread, offset);
  fiber.copies.push_back({offset, present ? source : nullptr, fiber.open_group});
}

void cp_async_commit() { ++executor.running->open_group; }

void cp_async_wait(int pending_groups) {
  if (settings().drops_copy_waits) return;
  Fiber& fiber = *executor.running;
  const std::array<std::byte, kChunkBytes> zeros{};
  std::erase_if(fiber.copies, [&](const PendingCopy& copy) {
    if (copy.group >= fiber.open_group - pending_groups) return false;
    executor.shared.finish_copy(fiber.thread, copy.offset,
                                copy.source != nullptr ? copy.source : zeros.data());
    return true;
  });
}

}  // namespace cuda_on_cpu
