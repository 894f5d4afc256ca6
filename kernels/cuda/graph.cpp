#include "kernels/cuda/graph.h"

#include <utility>

namespace simclr::cuda {

void Graph::run() {
  if (!std::exchange(has_run_, true)) return work_();
  if (!runnable_) capture();
  check(cudaGraphLaunch(runnable_.get(), stream_), "launching the step's graph");
}

void Graph::capture() {
  constexpr const char* kDoing = "capturing the step as a graph (--eager does without)";
  // NCCL's own threads go on making calls that the global mode would forbid.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), kDoing);
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  const auto end_capture = [&] {
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_, &captured);
    graph.reset(captured);
    return status;
  };
  try {
    work_();
  } catch (...) {
    end_capture();
    throw;
  }
  check(end_capture(), kDoing);
  // Without this flag NCCL's kernels would lose their stream's priority.
  cudaGraphExec_t runnable = nullptr;
  check(cudaGraphInstantiateWithFlags(&runnable, graph.get(),
                                      cudaGraphInstantiateFlagUseNodePriority),
        kDoing);
  runnable_.reset(runnable);
}

}  // namespace simclr::cuda
