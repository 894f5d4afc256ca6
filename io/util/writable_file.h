#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace simclr {

// A file that is open for writing, inside retry_io(). No call here is retried by itself: a failed
// write, sync or close may be reporting that earlier bytes were lost, and the kernel reports that
// only once. So the attempt must open the file again, and rewrite all that was not yet synced.
//
// Every call throws TransientIoError or std::system_error.
class WritableFile {
 public:
  // `flags` are open()'s, besides O_RDWR.
  explicit WritableFile(std::string path, int flags = 0);
  ~WritableFile();
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  int descriptor() const { return descriptor_; }
  struct stat status() const;

  void write(int64_t offset, std::span<const std::byte> bytes) const;
  void write(int64_t offset, std::string_view text) const {
    write(offset, std::as_bytes(std::span(text)));
  }
  // What lies past the end of the file reads as zeros.
  void read(int64_t offset, std::span<std::byte> out) const;
  void resize(int64_t size) const;
  void sync() const;
  // NFS may report a full quota only here, and the destructor would hide it.
  void close();

 private:
  std::string path_;
  int descriptor_;
};

// Throws the TransientIoError or std::system_error for errno.
[[noreturn]] void fail_to_write(const std::string& path);

}  // namespace simclr
