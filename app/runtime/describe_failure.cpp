#include "app/runtime/describe_failure.h"

#include <sys/resource.h>

#include <new>
#include <system_error>

namespace simclr {
namespace {

bool address_space_is_limited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// std::thread and std::async throw a bare EAGAIN. Our own system errors also name a file.
bool is_from_starting_a_thread(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr && system->code() == std::errc::resource_unavailable_try_again &&
         system->code().message() == error.what();
}

}  // namespace

std::string describe_failure(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    if (!address_space_is_limited()) return "out of memory";
    return "out of memory, under a limit on address space that each thread's stack counts "
           "against; raise it (ulimit -v), or lower --threads or --reader-threads";
  }
  if (!is_from_starting_a_thread(error)) return error.what();
  return std::string("cannot start a background thread (") + error.what() +
         "); lower --threads or --reader-threads, or raise the limit on processes or address "
         "space (ulimit -u, ulimit -v)";
}

}  // namespace simclr
