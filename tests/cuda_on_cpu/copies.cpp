// The run time's functions for pinned memory and copies.
//
// A GPU may make a queued copy at any time until the host has waited for it. So an upload whose
// source changes in that time is a fault, and a download's target reads as NaN throughout it.
//
// CUDA_ON_CPU_SHARED_PINNED_BYTES plants a race: all pinned buffers of that size are one buffer.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <span>

#include "tests/cuda_on_cpu/device_memory.h"
#include "tests/cuda_on_cpu/environment.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/streams.h"

using namespace cuda_on_cpu;

namespace {

std::multimap<std::byte*, size_t, std::less<>> pinned;
std::list<std::span<std::byte>> downloads_in_flight;

bool is_pinned(const void* data) {
  const auto* byte = static_cast<const std::byte*>(data);
  auto after = pinned.upper_bound(byte);
  return after != pinned.begin() && (--after, byte < after->first + after->second);
}

void poison_downloads() {
  for (const std::span<std::byte> target : downloads_in_flight)
    std::ranges::fill(target, std::byte{0xFF});
}

std::function<void()> start_upload(void* to, std::span<const std::byte> from) {
  return [to, from, queued = std::vector(from.begin(), from.end())] {
    if (std::memcmp(from.data(), queued.data(), from.size()) != 0) {
      report_fault("the host changed " + std::to_string(from.size()) +
                   " bytes of pinned memory while their upload was in flight");
    }
    std::memcpy(to, from.data(), from.size());
  };
}

std::function<void()> start_download(std::span<std::byte> to, const void* from) {
  const auto entry = downloads_in_flight.insert(downloads_in_flight.end(), to);
  poison_downloads();
  return [to, from, entry] {
    std::memcpy(to.data(), from, to.size());
    downloads_in_flight.erase(entry);
    poison_downloads();
  };
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  if (is_capturing()) return finish_everything();
  const auto same_size =
      std::ranges::find_if(pinned, [&](const auto& buffer) { return buffer.second == bytes; });
  if (same_size != pinned.end() &&
      from_environment("SHARED_PINNED_BYTES") == std::to_string(bytes)) {
    *data = same_size->first;
  } else if (posix_memalign(data, 256, bytes) != 0) {
    return cudaErrorMemoryAllocation;
  }
  pinned.emplace(static_cast<std::byte*>(*data), bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  const cudaError_t result = finish_everything();
  downloads_in_flight.clear();  // those that a fault has cancelled
  auto* bytes = static_cast<std::byte*>(data);
  pinned.erase(pinned.find(bytes));
  if (!pinned.contains(bytes)) std::free(data);
  return result;
}

// As in CUDA, only a copy that needs no pageable memory is left for later.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool to_device = kind != cudaMemcpyDeviceToHost;
  const bool from_device = kind != cudaMemcpyHostToDevice;
  if (is_device_memory(to, bytes) != to_device || is_device_memory(from, bytes) != from_device) {
    return cudaErrorInvalidValue;
  }
  const bool is_pageable = (!to_device && !is_pinned(to)) || (!from_device && !is_pinned(from));
  std::function<void()> copy = [=] { std::memcpy(to, from, bytes); };
  // A captured copy is in flight only during its graph's launches.
  if (!is_pageable && !is_capturing()) {
    if (!from_device) copy = start_upload(to, {static_cast<const std::byte*>(from), bytes});
    if (!to_device) copy = start_download({static_cast<std::byte*>(to), bytes}, from);
  }
  const cudaError_t result = enqueue(stream, std::move(copy));
  return is_pageable && result == cudaSuccess ? finish_stream(stream) : result;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
