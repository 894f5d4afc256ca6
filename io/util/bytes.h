// Where stored bytes come from. Reads outlast transient errors, or throw LastingIoError. Any other
// failure is an InputError that names the file: a FileAccessError, unless it is absent or damaged.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/util/describe_bytes.h"
#include "io/util/descriptor.h"
#include "io/util/peers.h"

namespace simclr {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Read at any offset, by any number of threads.
class Bytes {
 public:
  virtual ~Bytes() = default;
  virtual int64_t size() const = 0;
  virtual void read(int64_t offset, std::span<std::byte> out) const = 0;
};

// Read with pread, not mapped: a file that shrinks is then an error instead of a signal, and a
// parallel file system sees one request an image.
class File : public Bytes {
 public:
  explicit File(const std::string& path);
  // A nameless one.
  File(std::string name, Descriptor descriptor, int64_t size);

  int64_t size() const override { return size_; }
  void read(int64_t offset, std::span<std::byte> out) const override;
  // For decode_once_a_node()'s `fill`.
  void write(int64_t offset, std::span<const std::byte> bytes) const;

  // It keeps its number when the file is reopened.
  int descriptor() const { return descriptor_.get(); }
  // As it was when the file was first opened.
  const struct stat& status() const { return status_; }

  // The first `count` bytes, or all that there are.
  std::string head(int64_t count) const;
  // All of it. A file above kMaxReadBytes is refused.
  std::string text() const;

  // Turns off read-ahead, which would multiply what a shuffled epoch reads.
  void expect_shuffled_reads() const;

 private:
  void reopen() const;

  std::string name_;
  Descriptor descriptor_;
  int64_t size_ = 0;
  struct stat status_ {};
  bool has_path_ = false;
  mutable std::atomic<bool> shuffled_ = false;
};

// Fills the span with the next bytes and returns their count, which is short only at the end.
using Stream = std::function<size_t(std::span<std::byte>)>;

// The file's content, through gzip if it is compressed.
Stream open_stream(const std::string& path);

// A nameless file in $TMPDIR that one process of each node fills, and whose pages they all share.
// It is gone when they are. After a transient error in writing it, `fill` is called again.
std::shared_ptr<const File> decode_once_a_node(const std::string& what, int64_t size,
                                               const Peers& peers,
                                               const std::function<void(const File&)>& fill);

}  // namespace simclr
