// Work that becomes a CUDA graph, so that a step's hundreds of launches cost the host one.
#pragma once

#include <functional>

#include "kernels/cuda/runtime.h"

namespace simclr::cuda {

class Graph {
 public:
  // Other streams that `work` uses must follow `stream` through events, and be joined to it again.
  Graph(cudaStream_t stream, std::function<void()> work)
      : stream_(stream), work_(std::move(work)) {}

  // The first call runs the work directly: CUDA loads kernels and NCCL connects ranks on first use,
  // and both allocate, which a capture forbids. The second captures it.
  void run();

 private:
  void capture();

  cudaStream_t stream_;
  std::function<void()> work_;
  bool has_run_ = false;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> runnable_;
};

}  // namespace simclr::cuda
