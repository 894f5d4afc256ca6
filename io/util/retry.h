// Soft NFS mounts and evicted Lustre clients fail single calls, with EIO, ESTALE, ESHUTDOWN and
// their kind. Such an error says nothing about the file, so neither class here is an InputError.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>

namespace simclr {

// One attempt has failed. It is thrown only inside retry_io().
class TransientIoError : public std::runtime_error {
 public:
  TransientIoError(const std::string& path, int error);
};

// All attempts have failed. The program exits with status 75, so that the job is requeued. An
// enclosing retry_io() lets it through, so nested waits do not multiply.
class LastingIoError : public std::runtime_error {
 public:
  explicit LastingIoError(const TransientIoError& last);
};

void throw_if_transient(const std::string& path, int error = errno);

// Sleeps before the next attempt, about 10 s over all of them, or throws LastingIoError.
void back_off(const TransientIoError& error, int earlier_failures);

// Calls `attempt` until it throws no TransientIoError. It must be safe to repeat from its start.
template <class Attempt>
auto retry_io(const Attempt& attempt) {
  for (int failures = 0;; ++failures) {
    try {
      return attempt();
    } catch (const TransientIoError& error) {
      back_off(error, failures);
    }
  }
}

// For a system call that can simply be repeated. Other failures are the caller's, with errno set.
template <class Call>
auto retry_call(const std::string& path, const Call& call) {
  return retry_io([&] {
    const auto result = call();
    if (result < 0) throw_if_transient(path);
    return result;
  });
}

}  // namespace simclr
