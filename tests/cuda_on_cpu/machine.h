// The emulated GPU: what tests may set, and what they can learn about a run.
//
// This folder runs the CUDA back end's own kernels and host code on the CPU. It shows that they
// compute the right values and synchronise correctly within a block, between blocks and between
// streams. It says nothing about speed, or about the real NCCL. See docs/emulator.md.
#pragma once

#include <cuda_runtime_api.h>

#include <climits>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

namespace cuda_on_cpu {

// In which order blocks, warps and lanes take their turns.
enum class Order : uint8_t { kAscending, kDescending, kShuffled };

// Each starts from the environment variable CUDA_ON_CPU_<NAME>, where it has one.
struct Settings {
  int capability = 90;      // CAPABILITY
  int multiprocessors = 2;  // MULTIPROCESSORS
  int gpus = 1;             // GPUS
  int first_gpu = 0;        // FIRST_GPU: which of the node's GPUs is device 0, as its UUID tells
  int ranks_per_node = INT_MAX;         // RANKS_PER_NODE: one machine passes for several
  int driver_version = CUDART_VERSION;  // DRIVER_VERSION: 12040 for CUDA 12.4, 0 for no driver
  int memory_megabytes = 64 << 10;      // MEMORY_MEGABYTES
  int built_for = 0;                    // BUILT_FOR: the build's one architecture; 0 for this GPU's
  int built_with_ptx = 1;  // BUILT_WITH_PTX: 0 for "75-real", which no other generation can run
  int built_for_90a = 1;   // BUILT_FOR_90A: 0 if code for sm_90 is plain, and so has no wgmma
  Order order = Order::kShuffled;

  // For trying the far end of a huge grid: blocks for which this is false do not run, and memory
  // that is left as zeros costs only the pages that are used.
  std::function<bool(uint3 block, dim3 grid)> runs_block;
  bool fresh_memory_is_zero = false;

  // Planted faults: the code under test is unchanged, and one thing that it asks for is not done.
  std::string dropped_barrier;  // one of Record::barriers
  bool drops_copy_waits = false;
  bool drops_proxy_fences = false;
  bool drops_wgmma_fences = false;
  int dropped_wgmma_wait = -1;  // the waits that leave this many groups pending
  int dropped_mbarrier = -1;    // waits pass at once on the block's mbarrier of this number
  uint64_t flipped_descriptor_bits = 0;  // in both descriptors of every wgmma
  int missing_shared_bytes = 0;
  bool drops_shared_memory_opt_in = false;
  std::string dropped_event_wait;  // DROPPED_EVENT_WAIT: "waiter<leader", streams by creation
  std::string skipped_kernel;      // SKIPPED_KERNEL: those with this in their name do nothing
  std::string faulting_kernel;     // FAULTING_KERNEL: those end in a sticky fault
  std::string hanging_kernel;      // HANGING_KERNEL: those never end
  int messages_before_failure = INT_MAX;  // MESSAGES_BEFORE_FAILURE: then NCCL reports a dead peer
};

struct LaunchSize {
  int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int least_resident_blocks = 0;  // the second of the kernel's __launch_bounds__, or 0
};

// At exit a process adds its graph launches to the file that CUDA_ON_CPU_RECORD names, if any.
struct Record {
  std::map<std::string, int64_t> launches;  // of every kernel that was compiled in, by name
  std::map<std::string, LaunchSize> sizes;  // of each kernel's last launch
  std::set<std::string> barriers;           // that were reached, as "file:line"
  int64_t matrix_loads = 0;
  int64_t bank_conflicts = 0;  // extra passes over shared memory that those took
  int64_t graph_launches = 0;
  int live_graphs = 0;
};

Settings& settings();
Record& record();

// The architecture that the kernels' code was compiled for.
inline int code_architecture() {
  return settings().built_for != 0 ? settings().built_for : settings().capability;
}

// Code for sm_90a runs on no other GPU.
inline bool code_has_wgmma() {
  return settings().capability == 90 && code_architecture() == 90 && settings().built_for_90a != 0;
}

// Of a GPU with the set capability, from the table in NVIDIA's programming guide.
struct MultiprocessorLimits {
  int threads;
  int blocks;
  int shared_bytes;
  int reserved_shared_bytes;  // for each block

  int shared_bytes_of_a_block() const { return shared_bytes - reserved_shared_bytes; }
};
MultiprocessorLimits multiprocessor_limits();

inline constexpr int kSharedBytesWithoutAsking = 48 * 1024;
// By kernel, through cudaFuncSetAttribute.
std::map<const void*, int>& shared_bytes_asked_for();

// A fault is sticky, as on a GPU: every later call of the run time fails with its text.
void report_fault(const std::string& text);
const std::string& fault();

// Forgets the fault and what kernels have asked for, and returns to the initial settings.
void reset();

}  // namespace cuda_on_cpu
