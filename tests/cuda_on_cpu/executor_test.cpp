// The executor on small kernels of known behaviour.
#include <gmock/gmock.h>

#include "kernels/cuda/ptx.cuh"
#include "tests/cuda_on_cpu/machine.h"

namespace cuda_on_cpu {
namespace {

namespace ptx = simclr::cuda::ptx;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Executor : public ::testing::Test {
 protected:
  void SetUp() override { reset(); }
  void TearDown() override { reset(); }

  static std::string fault_of(int threads, std::function<void()> body) {
    run_kernel({"a test", 1, threads, 1024, std::move(body)});
    std::string text = fault();
    reset();
    return text;
  }
};

TEST_F(Executor, TakesTurnsInTheOrderThatIsSet) {
  const auto first_and_last = [](Order order) {
    settings().order = order;
    std::vector<unsigned> turns;
    run_kernel({"a test", 2, 64, 0, [&] { turns.push_back(100 * blockIdx.x + threadIdx.x); }});
    return std::vector{turns.front(), turns.back()};
  };
  EXPECT_THAT(first_and_last(Order::kAscending), ElementsAre(0, 163));
  EXPECT_THAT(first_and_last(Order::kDescending), ElementsAre(163, 0));
}

TEST_F(Executor, RefusesABarrierThatSomeThreadsMiss) {
  const auto some_skip = [] {
    if (threadIdx.x < 40) __syncthreads();
  };
  const auto two_barriers = [] {
    if (threadIdx.x < 32) return __syncthreads();
    __syncthreads();
  };
  EXPECT_THAT(fault_of(64, some_skip), HasSubstr("deadlock"));
  EXPECT_THAT(fault_of(64, two_barriers), HasSubstr("different barriers"));
}

TEST_F(Executor, AWarpBarrierOrdersOnlyItsOwnLanes) {
  const auto exchange = [](unsigned distance) {
    return [distance] {
      ptx::store_shared(4 * threadIdx.x, 1.0F);
      __syncwarp();
      ptx::load_shared<float>(4 * (threadIdx.x ^ distance));
    };
  };
  EXPECT_EQ(fault_of(64, exchange(1)), "");
  EXPECT_THAT(fault_of(64, exchange(32)), HasSubstr("race"));
}

TEST_F(Executor, ACopyLandsOnlyInTheWaitThatCoversIt) {
  const uint4 source{1, 2, 3, 4};
  const auto read_after_waiting = [&](auto pending) {
    return fault_of(32, [&] {
      ptx::cp_async(16 * threadIdx.x, &source, true);
      ptx::cp_async_commit();
      ptx::cp_async_wait<decltype(pending)::value>();
      if (ptx::load_shared<uint4>(16 * threadIdx.x).w != 4) ptx::trap();
    });
  };
  EXPECT_EQ(read_after_waiting(std::integral_constant<int, 0>{}), "");
  EXPECT_THAT(read_after_waiting(std::integral_constant<int, 1>{}), HasSubstr("during"));
}

TEST_F(Executor, CountsBankConflicts) {
  const auto conflicts_of_rows = [](uint32_t bytes_apart) {
    const int64_t before = record().bank_conflicts;
    const auto load = [&] {
      if (threadIdx.x < 8) ptx::store_shared(threadIdx.x * bytes_apart, uint4{});
      __syncwarp();
      uint32_t matrices[4];
      ptx::ldmatrix_x4<false>(matrices, threadIdx.x % 8 * bytes_apart);
    };
    EXPECT_EQ(fault_of(32, load), "");
    return record().bank_conflicts - before;
  };
  EXPECT_EQ(conflicts_of_rows(16), 0);
  EXPECT_EQ(conflicts_of_rows(64), 4 * 3);
  EXPECT_EQ(conflicts_of_rows(128), 4 * 7);
}

}  // namespace
}  // namespace cuda_on_cpu
