#include "io/util/writable_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "io/util/retry.h"

namespace simclr {

void fail_to_write(const std::string& path) {
  const int error = errno;
  throw_if_transient(path, error);
  throw std::system_error(error, std::generic_category(), "cannot write " + path);
}

WritableFile::WritableFile(std::string path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDWR | O_CLOEXEC | flags, 0666)) {
  if (descriptor_ < 0) fail_to_write(path_);
}

WritableFile::~WritableFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

struct stat WritableFile::status() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_to_write(path_);
  return status;
}

void WritableFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void WritableFile::read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0) fail_to_write(path_);
    if (count == 0) break;
    out = out.subspan(count);
    offset += count;
  }
  std::fill(out.begin(), out.end(), std::byte{0});
}

void WritableFile::resize(int64_t size) const {
  if (::ftruncate(descriptor_, size) != 0) fail_to_write(path_);
}

// A file system that cannot sync says so with EINVAL.
void WritableFile::sync() const {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
}

// Linux frees the descriptor even when the call fails.
void WritableFile::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_to_write(path_);
}

}  // namespace simclr
