// Owners of the CUDA run time's handles.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "kernels/backend.h"

namespace simclr::cuda {

// Throws std::runtime_error with `doing`, as in "allocating memory", unless all is well.
void check(cudaError_t status, const char* doing);

template <auto kDestroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle handle) const {
    kDestroy(handle);
  }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

enum class Priority : uint8_t { kNormal, kHighest };

// No stream synchronises with the default one.
OwnedStream create_stream(Priority priority = Priority::kNormal);
OwnedEvent create_event(unsigned flags = cudaEventDisableTiming);

// What is queued on `waiter` from now on runs after all that `leader` holds now.
void run_after(cudaStream_t waiter, cudaStream_t leader, cudaEvent_t through);

// Reads the answer of cudaStreamQuery or cudaEventQuery.
bool has_finished(cudaError_t answer);

int64_t free_device_bytes();
Buffer allocate_on_device(size_t bytes);
Buffer allocate_pinned_on_host(size_t bytes);

}  // namespace simclr::cuda
