// Also the run time's functions for streams, events and graphs.
#include "tests/cuda_on_cpu/streams.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "tests/cuda_on_cpu/device_memory.h"
#include "tests/cuda_on_cpu/machine.h"

namespace cuda_on_cpu {
namespace {

std::vector<cudaStream_t> streams;

bool are_done(const Tasks& tasks) {
  return std::all_of(tasks.begin(), tasks.end(), [](const auto& task) { return task->done; });
}

cudaError_t finish(Tasks pending) {
  if (are_done(pending)) return status();
  {
    const DeviceAccess access;
    while (!pending.empty()) {
      const std::shared_ptr<Task> task = pending.back();
      if (!task->after.empty()) {
        for (auto& earlier : std::exchange(task->after, {})) pending.push_back(std::move(earlier));
        continue;
      }
      pending.pop_back();
      if (std::exchange(task->done, true)) continue;
      if (fault().empty()) task->work();
      task->work = nullptr;
    }
  }
  return status();
}

// The first question always finds the work unfinished, so a caller has to ask again.
cudaError_t query(const Tasks& tasks, bool& was_asked) {
  was_asked = !was_asked && !are_done(tasks);
  return was_asked ? cudaErrorNotReady : finish(tasks);
}

cudaError_t ruin(cudaGraph_t capture, cudaError_t error = cudaErrorStreamCaptureUnsupported) {
  capture->invalid = true;
  return error;
}

// Whether every captured task comes before `last`, that is, whether every stream was joined.
bool covers(const Tasks& last, const Tasks& all) {
  std::set<const Task*> reached;
  for (const auto& task : last) reached.insert(task.get());
  for (auto task = all.rbegin(); task != all.rend(); ++task) {
    if (!reached.contains(task->get())) return false;
    for (const auto& earlier : (*task)->after) reached.insert(earlier.get());
  }
  return true;
}

void join_capture(cudaStream_t stream, cudaGraph_t capture) {
  if (stream->is_blocking) capture->invalid = true;
  stream->capture = capture;
  stream->last_before_capture = std::exchange(stream->last, {});
  capture->streams.push_back(stream);
}

cudaGraph_t open_capture() {
  for (cudaStream_t stream : streams) {
    if (stream->capture != nullptr) return stream->capture;
  }
  return nullptr;
}

}  // namespace

cudaError_t status() { return fault().empty() ? cudaSuccess : cudaErrorLaunchFailure; }

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;  // nothing here may use stream 0
  const auto task = std::make_shared<Task>(Task{std::move(work), std::move(stream->last)});
  stream->last = {task};
  if (stream->capture != nullptr) stream->capture->tasks.push_back(task);
  return status();
}

cudaError_t finish_stream(cudaStream_t stream) {
  return stream->capture != nullptr ? ruin(stream->capture) : finish(stream->last);
}

cudaError_t finish_everything() {
  if (is_capturing()) return ruin(open_capture());
  for (cudaStream_t stream : streams) finish(stream->last);
  return status();
}

bool is_capturing() { return open_capture() != nullptr; }

}  // namespace cuda_on_cpu

using namespace cuda_on_cpu;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return status();
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  if (flags != cudaStreamDefault && flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;
  *stream = new CUstream_st{.number = streams.empty() ? 0 : streams.back()->number + 1,
                            .is_blocking = flags == cudaStreamDefault};
  streams.push_back(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  finish(stream->last);
  std::erase(streams, stream);
  delete stream;
  return status();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return stream->capture != nullptr ? ruin(stream->capture)
                                    : query(stream->last, stream->was_asked);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st;
  if ((flags & cudaEventDisableTiming) == 0) (*event)->milliseconds = std::make_shared<double>();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return status();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->milliseconds) {
    enqueue(stream, [milliseconds = event->milliseconds] {
      const auto now = std::chrono::steady_clock::now().time_since_epoch();
      *milliseconds = std::chrono::duration<double, std::milli>(now).count();
    });
  }
  event->stream_number = stream->number;
  event->last = stream->last;
  event->was_asked = false;
  event->was_captured = stream->capture != nullptr;
  return status();
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->was_captured ? cudaErrorCapturedEvent : query(event->last, event->was_asked);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->milliseconds || !end->milliseconds) return cudaErrorInvalidResourceHandle;
  if (!are_done(start->last) || !are_done(end->last)) return cudaErrorNotReady;
  *milliseconds = static_cast<float>(*end->milliseconds - *start->milliseconds);
  return status();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (event->was_captured && !is_capturing()) return cudaErrorCapturedEvent;
  if (!event->was_captured && stream->capture != nullptr) {
    return ruin(stream->capture, cudaErrorStreamCaptureIsolation);
  }
  if (event->was_captured && stream->capture == nullptr) join_capture(stream, open_capture());
  const std::string name =
      std::to_string(stream->number) + "<" + std::to_string(event->stream_number);
  if (name == settings().dropped_event_wait) return status();
  stream->last.insert(stream->last.end(), event->last.begin(), event->last.end());
  return status();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  if (is_capturing()) return cudaErrorIllegalState;
  join_capture(stream, new CUgraph_st{.invalid = mode == cudaStreamCaptureModeGlobal});
  return status();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  if (stream->capture == nullptr) return cudaErrorIllegalState;
  std::unique_ptr<CUgraph_st> capture(stream->capture);
  const Tasks last = stream->last;
  for (cudaStream_t member : capture->streams) {
    member->capture = nullptr;
    member->last = std::exchange(member->last_before_capture, {});
  }
  if (capture->invalid) return cudaErrorStreamCaptureInvalidated;
  if (!covers(last, capture->tasks)) return cudaErrorStreamCaptureUnjoined;
  capture->last = last;
  *graph = capture.release();
  return status();
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  ++record().live_graphs;
  *runnable = new CUgraphExec_st{graph->tasks, graph->last};
  return status();
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  if (stream->capture != nullptr) return ruin(stream->capture);
  enqueue(stream, [] { ++record().graph_launches; });
  const Tasks before = stream->last;
  std::map<const Task*, std::shared_ptr<Task>> copies;
  const auto copies_of = [&](const Tasks& tasks) {
    Tasks result = tasks.empty() ? before : Tasks{};
    for (const auto& task : tasks) result.push_back(copies.at(task.get()));
    return result;
  };
  for (const auto& task : runnable->tasks) {
    copies[task.get()] = std::make_shared<Task>(Task{task->work, copies_of(task->after)});
  }
  stream->last = copies_of(runnable->last);
  return status();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return status();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
  --record().live_graphs;
  delete runnable;
  return status();
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
