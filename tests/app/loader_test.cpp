#include <gmock/gmock.h>

#include <atomic>
#include <set>

#include "app/loader/prefetcher.h"
#include "app/loader/sampler.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

TEST(Sampling, RanksShareEachBatchAndEpochsDropTheRest) {
  const Sampler sampler(47, 10, 1);
  ASSERT_EQ(sampler.steps_per_epoch(), 4);
  std::set<int64_t> seen[2];
  for (int64_t step = 0; step < 8; ++step) {
    std::vector<int64_t> whole(10);
    sampler.indices(step, 0, whole);
    seen[sampler.epoch(step)].insert(whole.begin(), whole.end());
    std::vector<int64_t> joined(10, -1);
    for (int rank = 0; rank < 3; ++rank) {
      const BatchSlice slice = rank_slice(10, rank, 3);
      EXPECT_EQ(slice.count, rank == 0 ? 4 : 3);
      sampler.indices(step, slice.first, std::span(joined).subspan(slice.first, slice.count));
    }
    EXPECT_EQ(joined, whole);
  }
  EXPECT_TRUE(seen[0].size() == 40 && seen[1].size() == 40 && seen[0] != seen[1]);
  EXPECT_THROW(Sampler(9, 10, 0), InputError);
}

TEST(Prefetching, HeldSlotsAreNotRefilled) {
  std::atomic<int64_t> slots[3];
  Prefetcher prefetcher(3, 5, 2005, [&](int64_t step, int slot) { slots[slot] = step; });
  int older = prefetcher.take();
  for (int64_t step = 6; step < 2005; ++step) {
    const int newer = prefetcher.take();
    std::this_thread::yield();
    ASSERT_EQ(slots[older], step - 1);
    ASSERT_EQ(slots[newer], step);
    prefetcher.give_back();
    older = newer;
  }
  EXPECT_THROW(prefetcher.take(), std::logic_error);
}

TEST(Prefetching, AFailureArrivesAtItsOwnStep) {
  Prefetcher prefetcher(4, 0, 10, [](int64_t step, int /*slot*/) {
    if (step == 2) throw InputError("step 2");
  });
  EXPECT_EQ(prefetcher.take(), 0);
  EXPECT_EQ(prefetcher.take(), 1);
  EXPECT_THAT([&] { prefetcher.take(); },
              testing::ThrowsMessage<InputError>(testing::StrEq("step 2")));
}

TEST(Prefetching, StopsWhileWaitingForASlot) {
  std::atomic<int> fills = 0;
  {
    Prefetcher prefetcher(2, 0, 10, [&](int64_t /*step*/, int /*slot*/) { ++fills; });
    prefetcher.take();
    prefetcher.take();
  }
  EXPECT_EQ(fills, 2);
}

}  // namespace
}  // namespace simclr
