// Runs a kernel on the host: one block at a time, one fiber for each of its threads.
//
// A warp runs until it reaches a barrier, so warps get as far apart as a kernel lets them, and a
// lane runs until it needs the others.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <functional>
#include <string>

#include "tests/cuda_on_cpu/shared_memory.h"

// CUDA's built-in variables, for the fiber that is running.
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

namespace cuda_on_cpu {

inline constexpr int kLanes = 32;
inline constexpr int kMostThreads = 1024;
inline constexpr size_t kChunkBytes = 16;

struct KernelLaunch {
  const char* name;
  dim3 grid;
  int threads;
  int shared_bytes;
  std::function<void()> body;
};

// Reports the first fault, and stops there.
void run_kernel(const KernelLaunch& launch);

// ---- For the running fiber ----

[[noreturn]] void fail_kernel(std::string what);

SharedMemory& shared_memory();

void block_barrier(const char* file, int line);
void warp_barrier(const char* file, int line);

// Waits for all 32 lanes. The last to come runs `instruction` on the operands of them all.
using WarpInstruction = void (*)(void* const* operands);
void run_with_warp(WarpInstruction instruction, void* operands);

// Lets the others run until one of them calls wake_sleepers().
void sleep_until_woken();
void wake_sleepers();

// A copy reads its source, and lands, as late as it may: in the wait that covers it.
void cp_async(uint32_t offset, const void* source, bool present);
void cp_async_commit();
void cp_async_wait(int pending_groups);

}  // namespace cuda_on_cpu
