// The pretended GPU: what tests may set, and what they can learn about a run.
//
// This folder runs the CUDA back end's own kernels and host code on the CPU. It shows that they
// compute the right values and synchronise correctly within a block and between streams. It says
// nothing about speed, about races between blocks, or about the real NCCL.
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
  Order order = Order::kShuffled;

  // For trying the far end of a huge grid: blocks for which this is false do not run, and memory
  // that is left as zeros costs only the pages that are used.
  std::function<bool(uint3 block, dim3 grid)> runs_block;
  bool fresh_memory_is_zero = false;

  // Planted faults: the code under test is unchanged, and one thing that it asks for is not done.
  std::string dropped_barrier;  // one of Record::barriers
  bool drops_copy_waits = false;
  int missing_shared_bytes = 0;
  std::string dropped_event_wait;  // DROPPED_EVENT_WAIT: "waiter<leader", streams by creation
  std::string skipped_kernel;      // SKIPPED_KERNEL: those with this in their name do nothing
  int messages_before_failure = INT_MAX;  // MESSAGES_BEFORE_FAILURE: then NCCL reports a dead peer
};

// At exit a process adds its graph launches to the file that CUDA_ON_CPU_RECORD names, if any.
struct Record {
  std::map<std::string, int64_t> launches;  // of every kernel that was compiled in, by name
  std::set<std::string> barriers;           // that were reached, as "file:line"
  int64_t matrix_loads = 0;
  int64_t bank_conflicts = 0;  // extra passes over shared memory that those took
  int64_t graph_launches = 0;
  int live_graphs = 0;
};

Settings& settings();
Record& record();

// The most that a block may ask for, on a GPU of the set capability.
int shared_bytes_limit();

// A fault is sticky, as on a GPU: every later call of the run time fails with its text.
void report_fault(const std::string& text);
const std::string& fault();

// Forgets the fault and returns to the initial settings.
void reset();

}  // namespace cuda_on_cpu
