// Each misuse of wgmma that the emulator promises to catch, in a kernel of one product.
#include <gmock/gmock.h>

#include "kernels/cuda/hopper/panel.cuh"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::settings;
using ::testing::HasSubstr;

// Both operands are one tile of ones, so a product adds 16 to every sum.
struct Thread {
  using Tile = SharedTile<128, kPanelChunks>;

  static void store() {
    const uint32_t ones = ptx::pack(Half{}, 1, 1);
    for (int pass = 0; pass < Tile::kPasses; ++pass) {
      ptx::store_shared(Tile::own_offset(pass), uint4{ones, ones, ones, ones});
    }
  }
  static void publish() {
    store();
    ptx::fence_proxy_async();
    __syncthreads();
  }
  void issue(int k = 0) {
    const uint64_t both = descriptor<Major::kK>(descriptor_start(0), 0, k);
    ptx::wgmma_m64n128k16<false, false>(Half{}, sums[0], both, both);
  }
  void start(int k = 0) {
    ptx::wgmma_fence(sums);
    issue(k);
    ptx::wgmma_commit();
  }
  void finish() { ptx::wgmma_wait<0>(sums); }

  ptx::WgmmaSums sums[1] = {};
};

std::string fault_of(const std::function<void(Thread&)>& kernel, int threads = kTileThreads) {
  cuda_on_cpu::run_kernel({"a test", 1, threads, Thread::Tile::kBytes, [&] {
                             Thread thread;
                             kernel(thread);
                           }});
  std::string fault = cuda_on_cpu::fault();
  cuda_on_cpu::reset();
  return fault;
}

std::string fault_after_publishing(const std::function<void(Thread&)>& kernel) {
  return fault_of([&](Thread& thread) {
    Thread::publish();
    kernel(thread);
    thread.finish();
  });
}

TEST(Wgmma, SumsAreNanUntilAWaitCoversEveryProductOnThem) {
  const auto kernel = [](Thread& thread) {
    thread.start();
    thread.start();
    ptx::wgmma_wait<1>(thread.sums);
    EXPECT_TRUE(std::isnan(thread.sums[0][5]));
    thread.issue();
    thread.finish();
    EXPECT_TRUE(std::isnan(thread.sums[0][5])) << "the third product is not committed";
    ptx::wgmma_commit();
    thread.finish();
    EXPECT_THAT(thread.sums[0], ::testing::Each(48.0F));
  };
  EXPECT_EQ(fault_after_publishing(kernel), "");
}

TEST(Wgmma, SumsAreWrittenOnlyBeforeTheFenceOrAfterTheWait) {
  const auto after_the_fence = [](Thread& thread) {
    ptx::wgmma_fence(thread.sums);
    thread.sums[0][63] = 1;
    thread.issue();
  };
  const auto before_the_wait = [](Thread& thread) {
    thread.start();
    thread.sums[0][63] = 1;
  };
  EXPECT_THAT(fault_after_publishing(after_the_fence), HasSubstr("no wgmma.fence between"));
  EXPECT_THAT(fault_after_publishing(before_the_wait), HasSubstr("sums of a wgmma in flight"));
}

TEST(Wgmma, OperandsAreWrittenThenFencedThenPublished) {
  const auto fence = ptx::fence_proxy_async;
  const auto barrier = [] { __syncthreads(); };
  const auto fault_after = [](const std::vector<void (*)()>& steps) {
    return fault_of([&](Thread& thread) {
      for (const auto step : steps) step();
      thread.start();
      thread.finish();
    });
  };
  EXPECT_EQ(fault_after({Thread::store, fence, barrier}), "");
  EXPECT_THAT(fault_after({fence, Thread::store, barrier}), HasSubstr("no proxy fence"));
  EXPECT_THAT(fault_after({Thread::store, barrier, fence}), HasSubstr("no proxy fence"));
  EXPECT_THAT(fault_after({Thread::store, fence}), HasSubstr("race"));
  EXPECT_THAT(fault_after({fence, barrier}), HasSubstr("nobody has written"));
}

TEST(Wgmma, OperandsAreOverwrittenOnlyAfterTheWaitAndThenABarrier) {
  const auto fault_with = [](bool waits, bool has_barrier) {
    return fault_after_publishing([=](Thread& thread) {
      thread.start();
      if (waits) thread.finish();
      if (has_barrier) __syncthreads();
      Thread::store();
    });
  };
  EXPECT_EQ(fault_with(true, true), "");
  EXPECT_THAT(fault_with(false, true), HasSubstr("operand of a wgmma in flight"));
  EXPECT_THAT(fault_with(true, false), HasSubstr("write after read"));
}

TEST(Wgmma, TakesAWholeWarpgroupThatAgrees) {
  const auto different = [](Thread& thread) { thread.start(warp_index() == 2 ? 16 : 0); };
  const auto three_warps = [](Thread& thread) {
    if (warp_index() != 2) thread.start();
  };
  EXPECT_THAT(fault_after_publishing(different), HasSubstr("different wgmma"));
  EXPECT_THAT(fault_after_publishing(three_warps), HasSubstr("left out a wgmma"));
  EXPECT_THAT(fault_of(&Thread::finish, 96), HasSubstr("whole warpgroups"));
}

TEST(Wgmma, EndsBeforeItsThreads) {
  const auto kernel = [](Thread& thread) {
    Thread::publish();
    thread.start();
  };
  EXPECT_THAT(fault_of(kernel), HasSubstr("ended with a wgmma in flight"));
}

TEST(Wgmma, NeedsCodeForSm90a) {
  settings().built_for_90a = 0;
  EXPECT_THAT(fault_of(&Thread::finish), HasSubstr("needs sm_90a"));
  settings().capability = 100;
  EXPECT_THAT(fault_of(&Thread::finish), HasSubstr("needs sm_90a"));
}

}  // namespace
}  // namespace simclr::cuda
