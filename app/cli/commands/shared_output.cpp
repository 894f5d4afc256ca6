#include "app/cli/commands/shared_output.h"

#include "io/util/atomic_file.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

// What the other ranks throw when rank 0 has met a transient error, and will write the file anew.
struct StartAgain : std::exception {};

}  // namespace

void write_on_root(const World& world, const std::function<void()>& work) {
  std::exception_ptr transient;
  world.sync_errors([&] {
    try {
      if (world.is_root()) work();
    } catch (const TransientIoError&) {
      transient = std::current_exception();
    }
  });
  if (world.all_reduce_max(transient ? 1 : 0) == 0) return;
  if (transient) std::rethrow_exception(transient);
  throw StartAgain();
}

// Before each attempt, and after the last, rank 0 tells the others whether there is one.
void write_together(const World& world, const fs::path& target,
                    const std::function<void(const fs::path& temporary)>& write) {
  std::exception_ptr failure;
  if (world.is_root()) {
    bool others_are_writing = false;
    try {
      write_atomically(target, [&](const fs::path& temporary) {
        world.all_reduce_max(1);
        others_are_writing = true;
        try {
          write(temporary);
        } catch (const TransientIoError&) {
          others_are_writing = false;
          throw;
        }
        others_are_writing = false;
      });
    } catch (const std::exception&) {
      if (others_are_writing) throw;
      failure = std::current_exception();
    }
  }
  while (world.all_reduce_max(0) == 1) {
    try {
      write({});
    } catch (const StartAgain&) {
    }
  }
  world.sync_errors([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

}  // namespace simclr
