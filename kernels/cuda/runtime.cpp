#include "kernels/cuda/runtime.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace simclr::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " +
                           cudaGetErrorString(status));
}

OwnedStream create_stream(Priority priority) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "asking for stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == Priority::kHighest ? greatest : least),
        "creating a stream");
  return OwnedStream(stream);
}

OwnedEvent create_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return OwnedEvent(event);
}

void run_after(cudaStream_t waiter, cudaStream_t leader, cudaEvent_t through) {
  check(cudaEventRecord(through, leader), "recording an event");
  check(cudaStreamWaitEvent(waiter, through, 0), "ordering two streams");
}

bool has_finished(cudaError_t answer) {
  if (answer == cudaErrorNotReady) return false;
  check(answer, "running queued work");
  return true;
}

int64_t free_device_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for free memory");
  return static_cast<int64_t>(free);
}

Buffer allocate_on_device(size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    throw std::runtime_error("the GPU is out of memory: " + std::to_string(bytes >> 20) +
                             " MiB are needed, and " + std::to_string(free_device_bytes() >> 20) +
                             " MiB are free; lower --batch-size or use more GPUs");
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(data), [](std::byte* owned) { cudaFree(owned); }};
}

Buffer allocate_pinned_on_host(size_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, std::max<size_t>(bytes, 1)), "allocating pinned memory");
  return {static_cast<std::byte*>(data), [](std::byte* owned) { cudaFreeHost(owned); }};
}

}  // namespace simclr::cuda
