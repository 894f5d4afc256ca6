// What the compiler calls on a kernel's loads and stores. Kernels are compiled with
// -fsanitize=thread,alignment for those calls alone, and these stand in for the sanitizers' own
// libraries. There are none for atomics, so a kernel that uses one does not link.
#include <string>

#include "tests/cuda_on_cpu/block_races.h"
#include "tests/cuda_on_cpu/executor.h"

using cuda_on_cpu::Access;
using cuda_on_cpu::block_races;

extern "C" {

void __tsan_init() {}
void __tsan_vptr_update(void** /*pointer*/, void* /*value*/) {}

void __tsan_read1(void* address) { block_races.note(Access::kRead, address, 1); }
void __tsan_read2(void* address) { block_races.note(Access::kRead, address, 2); }
void __tsan_read4(void* address) { block_races.note(Access::kRead, address, 4); }
void __tsan_read8(void* address) { block_races.note(Access::kRead, address, 8); }
void __tsan_read16(void* address) { block_races.note(Access::kRead, address, 16); }
void __tsan_read_range(void* address, size_t bytes) {
  block_races.note(Access::kRead, address, bytes);
}

void __tsan_write1(void* address) { block_races.note(Access::kWrite, address, 1); }
void __tsan_write2(void* address) { block_races.note(Access::kWrite, address, 2); }
void __tsan_write4(void* address) { block_races.note(Access::kWrite, address, 4); }
void __tsan_write8(void* address) { block_races.note(Access::kWrite, address, 8); }
void __tsan_write16(void* address) { block_races.note(Access::kWrite, address, 16); }
void __tsan_write_range(void* address, size_t bytes) {
  block_races.note(Access::kWrite, address, bytes);
}

// The start of what the compiler knows about a misaligned access.
struct SourceLocation {
  const char* file;
  uint32_t line;
};

void __ubsan_handle_type_mismatch_v1_abort(const SourceLocation* place, void* /*address*/) {
  cuda_on_cpu::fail_kernel(std::string("misaligned address at ") + place->file + ":" +
                           std::to_string(place->line));
}

}  // extern "C"
