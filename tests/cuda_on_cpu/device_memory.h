// Device memory that the host may not touch: its pages are accessible only while queued work runs.
//
// Fresh memory is NaN in every floating-point type, and addresses are never used twice. Each
// allocation lies between bands, where a write is a fault and AddressSanitizer also sees a read.
#pragma once

#include <cstddef>
#include <span>

namespace cuda_on_cpu {

// Null if there is no room.
void* allocate_device(size_t bytes);
void free_device(void* data);
size_t allocated_device_bytes();

// Whether the bytes lie within one allocation.
bool is_device_memory(const void* data, size_t bytes);

// The addresses that device memory can have, and a byte for notes on each that is allocated.
struct Shadow {
  std::span<const std::byte> memory;
  std::byte* notes;  // zero at first
};
Shadow device_memory_shadow();

// Opens device memory while it lives, and then checks the bands.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

}  // namespace cuda_on_cpu
