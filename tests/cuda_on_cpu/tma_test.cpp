// Each misuse of mbarriers and the TMA that the emulator promises to catch. Thread 0 copies, and
// the second warp reads.
#include <gmock/gmock.h>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx_tma.cuh"
#include "kernels/cuda/ptx_wgmma.cuh"
#include "tests/cuda_on_cpu/device_memory.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using ::testing::HasSubstr;

constexpr int kBytes = 256;
constexpr uint32_t kFull = 2 * kBytes;
constexpr uint32_t kEmpty = kFull + 8;

struct Mistakes {
  int announced_bytes = 2 * kBytes;
  int source_bytes = kBytes;
  bool waits_until_full = true;
  bool reads_before_releasing = true;
  bool waits_until_empty = true;
  bool takes_second_round = true;
};

void produce(const Mistakes& mistakes, const void* source) {
  for (uint32_t round = 0; round < 2; ++round) {
    if (mistakes.waits_until_empty) ptx::mbarrier_wait(kEmpty, round ^ 1);
    ptx::mbarrier_arrive_expect_tx(kFull, mistakes.announced_bytes);
    ptx::tma_load_bytes(0, source, kBytes, kFull);
    ptx::tma_load_bytes(kBytes, source, kBytes, kFull);
  }
}

void consume(const Mistakes& mistakes) {
  for (uint32_t round = 0; round < (mistakes.takes_second_round ? 2 : 1); ++round) {
    if (mistakes.waits_until_full) ptx::mbarrier_wait(kFull, round);
    if (!mistakes.reads_before_releasing) ptx::mbarrier_arrive_warp(kEmpty);
    ptx::load_shared<uint32_t>(kBytes + 4 * lane_index());
    if (mistakes.reads_before_releasing) ptx::mbarrier_arrive_warp(kEmpty);
  }
}

std::string fault_with(const Mistakes& mistakes) {
  cuda_on_cpu::settings().order = cuda_on_cpu::Order::kAscending;
  const Buffer source = allocate_on_device(mistakes.source_bytes);
  const auto kernel = [&] {
    if (thread_index() == 0) {
      ptx::mbarrier_init(kFull, 1);
      ptx::mbarrier_init(kEmpty, 1);
      ptx::fence_proxy_async();
    }
    __syncthreads();
    if (thread_index() == 0) produce(mistakes, source.get());
    if (warp_index() == 1) consume(mistakes);
  };
  const cuda_on_cpu::DeviceAccess access;
  cuda_on_cpu::run_kernel({"a test", 1, 2 * kWarpSize, kEmpty + 8, kernel});
  std::string fault = cuda_on_cpu::fault();
  cuda_on_cpu::reset();
  return fault;
}

TEST(Tma, PassesThroughAStageTwice) { EXPECT_EQ(fault_with({}), ""); }

TEST(Tma, IsReadOnlyAfterTheWait) {
  EXPECT_THAT(fault_with({.waits_until_full = false}), HasSubstr("read during a TMA copy"));
}

TEST(Tma, OverwritesOnlyWhatHasBeenReleased) {
  EXPECT_THAT(fault_with({.reads_before_releasing = false}), HasSubstr("TMA copy after a read"));
  EXPECT_THAT(fault_with({.waits_until_empty = false}), HasSubstr("two TMA copies in flight"));
}

TEST(Tma, BringsTheBytesThatWereAnnounced) {
  EXPECT_THAT(fault_with({.announced_bytes = kBytes}), HasSubstr("read during a TMA copy"));
  EXPECT_THAT(fault_with({.announced_bytes = 3 * kBytes}), HasSubstr("deadlock"));
}

TEST(Tma, EndsBeforeItsBlock) {
  EXPECT_THAT(fault_with({.takes_second_round = false}), HasSubstr("ended with a TMA copy"));
}

TEST(Tma, StaysWithinAnAllocation) {
  EXPECT_THAT(fault_with({.source_bytes = kBytes - 16}), HasSubstr("overruns"));
}

}  // namespace
}  // namespace simclr::cuda
