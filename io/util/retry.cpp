#include "io/util/retry.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <thread>

namespace simclr {
namespace {

constexpr int kRetries = 16;
constexpr std::chrono::milliseconds kFirstPause(10);
constexpr std::chrono::milliseconds kLongestPause(1000);

constexpr int kTransientErrors[] = {EIO,         ESTALE,     ESHUTDOWN,    ETIMEDOUT,    EREMOTEIO,
                                    ENOTCONN,    ECONNRESET, ECONNABORTED, ECONNREFUSED, ENETDOWN,
                                    ENETUNREACH, ENETRESET,  EHOSTDOWN,    EHOSTUNREACH, ENOLINK,
                                    ECOMM,       EAGAIN,     EINTR};

}  // namespace

TransientIoError::TransientIoError(const std::string& path, int error)
    : std::runtime_error(path + ": " + std::generic_category().message(error)) {}

LastingIoError::LastingIoError(const TransientIoError& last)
    : std::runtime_error(std::string(last.what()) +
                         ", an I/O error that did not pass. Run the same command again when the "
                         "file system has recovered") {}

void throw_if_transient(const std::string& path, int error) {
  if (std::ranges::count(kTransientErrors, error) != 0) throw TransientIoError(path, error);
}

void back_off(const TransientIoError& error, int earlier_failures) {
  if (earlier_failures >= kRetries) throw LastingIoError(error);
  std::this_thread::sleep_for(std::min(kFirstPause * (1 << earlier_failures), kLongestPause));
  errno = 0;  // or a caller that reads it after a library call would see this failure again
}

}  // namespace simclr
