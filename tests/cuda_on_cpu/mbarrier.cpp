#include "tests/cuda_on_cpu/mbarrier.h"

#include <algorithm>
#include <vector>

#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/machine.h"

namespace cuda_on_cpu {
namespace {

struct Mbarrier {
  uint32_t offset;
  int arrivals;  // of each phase
  int arrived = 0;
  int missing_bytes = 0;
  uint32_t phase = 0;
  uint32_t seen_phases = 0;
  WarpKnowledge gathered{};  // so far
  WarpKnowledge released{};  // by the phases that have ended
};

std::vector<Mbarrier> mbarriers;
std::vector<WarpKnowledge> warps;  // none until the block needs them

int own_thread() { return static_cast<int>(threadIdx.x); }

void merge(WarpKnowledge& into, const WarpKnowledge& from) {
  std::ranges::transform(into.arrivals, from.arrivals, into.arrivals.begin(), std::ranges::max);
  std::ranges::transform(into.ended_phases, from.ended_phases, into.ended_phases.begin(),
                         std::ranges::max);
}

// The read finds a use that races with the initialisation.
int number_at(uint32_t offset) {
  uint64_t word = 0;
  shared_memory().read(own_thread(), offset, &word, sizeof word, sizeof word);
  if (word >= mbarriers.size() || mbarriers[word].offset != offset) fail_kernel("no mbarrier");
  return static_cast<int>(word);
}

void end_phase_if_complete(Mbarrier& mbarrier) {
  if (mbarrier.arrived > mbarrier.arrivals) fail_kernel("too many arrivals at an mbarrier");
  if (mbarrier.arrived < mbarrier.arrivals || mbarrier.missing_bytes != 0) return;
  if (mbarrier.seen_phases < mbarrier.phase) {
    fail_kernel("a phase of an mbarrier ends before any thread has seen the last one end");
  }
  mbarrier.arrived = 0;
  mbarrier.released = mbarrier.gathered;
  ++mbarrier.phase;
  wake_sleepers();
}

void run_arrival(void* const* operands) {
  Mbarrier& mbarrier = mbarriers[number_at(*static_cast<uint32_t*>(operands[0]))];
  WarpKnowledge& known = warps[own_thread() / kLanes];
  ++known.arrivals[own_thread() / kLanes];
  merge(mbarrier.gathered, known);
  ++mbarrier.arrived;
  end_phase_if_complete(mbarrier);
}

}  // namespace

void mbarrier_init(uint32_t offset, int arrivals) {
  if (code_architecture() < 90) fail_kernel("these mbarriers need sm_90");
  const uint64_t number = mbarriers.size();
  if (number == kMostMbarriers) fail_kernel("more mbarriers than are emulated");
  shared_memory().write(own_thread(), offset, &number, sizeof number, sizeof number);
  mbarriers.push_back({offset, arrivals});
  warps.resize(blockDim.x / kLanes);
}

void mbarrier_arrive_warp(uint32_t offset) { run_with_warp(run_arrival, &offset); }

// One lane cannot speak for its warp, so nobody learns from this arrival.
void mbarrier_arrive_expect_tx(uint32_t offset, int bytes) {
  Mbarrier& mbarrier = mbarriers[number_at(offset)];
  mbarrier.missing_bytes += bytes;
  ++mbarrier.arrived;
  end_phase_if_complete(mbarrier);
}

Phase mbarrier_complete_tx(uint32_t offset, int bytes) {
  shared_memory().check_published(offset, "TMA copy");
  const int number = number_at(offset);
  const Phase phase{number, mbarriers[number].phase};
  mbarriers[number].missing_bytes -= bytes;
  end_phase_if_complete(mbarriers[number]);
  return phase;
}

void mbarrier_wait(uint32_t offset, uint32_t parity) {
  const int number = number_at(offset);
  if (number == settings().dropped_mbarrier) return;
  while (mbarriers[number].phase % 2 == parity) sleep_until_woken();
  Mbarrier& mbarrier = mbarriers[number];
  WarpKnowledge& knowledge = warps[own_thread() / kLanes];
  if (knowledge.ended_phases[number] == mbarrier.phase) return;
  if (knowledge.ended_phases[number] + 1 < mbarrier.phase) {
    fail_kernel("race: a wait on an mbarrier could have passed two phases earlier");
  }
  knowledge.ended_phases[number] = mbarrier.seen_phases = mbarrier.phase;
  merge(knowledge, mbarrier.released);
}

void reset_mbarriers() {
  mbarriers.clear();
  warps.clear();
}

const WarpKnowledge& knowledge_of(int warp) { return warps[warp]; }

bool has_anyone_seen_end(Phase phase) {
  return mbarriers[phase.mbarrier].seen_phases > phase.number;
}

}  // namespace cuda_on_cpu
