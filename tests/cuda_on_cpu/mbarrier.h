// A block's mbarriers, and what each warp has learnt from them about the others.
//
// A warp's arrivals divide its time. One that sees a phase end learns of all the arrivals in that
// phase, and of all that the arriving warps had learnt.
#pragma once

#include <array>
#include <cstdint>

namespace cuda_on_cpu {

inline constexpr int kMostMbarriers = 32;

using WarpTimes = std::array<uint32_t, 32>;

struct Phase {
  int mbarrier;  // in the order of their initialisation
  uint32_t number;
};

struct WarpKnowledge {
  WarpTimes arrivals{};
  std::array<uint32_t, kMostMbarriers> ended_phases{};

  bool has_seen_end(Phase phase) const { return ended_phases[phase.mbarrier] > phase.number; }
};

// ---- For the running fiber ----

void mbarrier_init(uint32_t offset, int arrivals);
void mbarrier_arrive_warp(uint32_t offset);
void mbarrier_arrive_expect_tx(uint32_t offset, int bytes);
void mbarrier_wait(uint32_t offset, uint32_t parity);

// Counts a copy's bytes, and returns the phase that they belong to.
Phase mbarrier_complete_tx(uint32_t offset, int bytes);

// ---- For the executor and shared memory ----

void reset_mbarriers();  // before each block
const WarpKnowledge& knowledge_of(int warp);
bool has_anyone_seen_end(Phase phase);

}  // namespace cuda_on_cpu
