// Streams, events and graphs as one graph of tasks, run in the least friendly order that it allows.
//
// Nothing runs until the host waits for it, so a consumer that fails to wait finds stale data. What
// a task awaits on other streams runs before its own stream's earlier tasks, so a stream that fails
// to wait for this one comes too early.
//
// Other threads, such as NCCL's, are assumed to allocate and to use the default stream at any time.
// So a capture fails if its mode forbids them that, or if it takes in a blocking stream.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <vector>

#include "tests/cuda_on_cpu/executor.h"

namespace cuda_on_cpu {

struct Task;
using Tasks = std::vector<std::shared_ptr<Task>>;

struct Task {
  std::function<void()> work;
  Tasks after;  // run from last to first
  bool done = false;
};

}  // namespace cuda_on_cpu

// The types behind CUDA's opaque handles.

struct CUgraph_st {
  cuda_on_cpu::Tasks tasks;  // in the order of their capture
  cuda_on_cpu::Tasks last;
  std::vector<CUstream_st*> streams;
  bool invalid = false;
};

struct CUgraphExec_st {
  cuda_on_cpu::Tasks tasks;
  cuda_on_cpu::Tasks last;
};

struct CUstream_st {
  int number = 0;
  bool is_blocking = false;  // synchronises with the default stream
  cuda_on_cpu::Tasks last;   // what the next task comes after
  bool was_asked = false;
  CUgraph_st* capture = nullptr;
  cuda_on_cpu::Tasks last_before_capture;
};

struct CUevent_st {
  int stream_number = 0;
  cuda_on_cpu::Tasks last;
  bool was_asked = false;
  bool was_captured = false;
  std::shared_ptr<double> milliseconds;  // for an event that is timed
};

namespace cuda_on_cpu {

// cudaSuccess, or the sticky error of a fault.
cudaError_t status();

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

cudaError_t finish_stream(cudaStream_t stream);
// Of every stream. Refused during a capture, which it ruins, as CUDA's own waits are.
cudaError_t finish_everything();
bool is_capturing();

}  // namespace cuda_on_cpu
