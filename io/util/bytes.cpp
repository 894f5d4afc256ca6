#include "io/util/bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <zlib.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "io/util/file_system.h"
#include "io/util/limits.h"
#include "io/util/refuse.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

std::string last_cause() { return std::generic_category().message(errno); }

[[noreturn]] void fail_to_open(const std::string& path) {
  const int error = errno;
  throw_if_transient(path, error);
  const std::string message = fmt::format(
      "{}: cannot be opened ({}). Check the path and its permissions.", path, last_cause());
  if (means_absent(error)) throw MissingFileError(message);
  throw FileAccessError(message);
}

[[noreturn]] void fail_to_read(const std::string& path) {
  throw_if_transient(path);
  throw FileAccessError(
      fmt::format("{}: cannot be read ({}). Check the file system.", path, last_cause()));
}

// Not valid, with errno set, if either call fails.
Descriptor open_to_read(const std::string& path, struct stat& status) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return descriptor.valid() && ::fstat(descriptor.get(), &status) == 0 ? std::move(descriptor)
                                                                       : Descriptor();
}

// zlib cannot go on after a failed read, so the file is opened again and inflated up to there.
class GzipReader {
 public:
  explicit GzipReader(std::string path) : path_(std::move(path)) {}

  size_t read(std::span<std::byte> out) {
    return retry_io([&] {
      if (!file_) reopen();
      const size_t count = gzfread(out.data(), 1, out.size(), file_.get());
      int status = Z_OK;
      gzerror(file_.get(), &status);
      if (status == Z_ERRNO) {
        const auto failed = std::move(file_);
        fail_to_read(path_);
      }
      if (status != Z_OK)
        refuse(path_, "its gzip data is damaged or cut short. Download it again.");
      position_ += static_cast<z_off_t>(count);
      return count;
    });
  }

 private:
  void reopen() {
    file_.reset(gzopen(path_.c_str(), "rbe"));
    if (!file_) fail_to_open(path_);
    if (position_ > 0) gzseek(file_.get(), position_, SEEK_SET);  // left to the next read
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
  z_off_t position_ = 0;
};

std::string temporary_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

[[noreturn]] void refuse_folder(const std::string& what, int64_t size, const std::string& cause) {
  refuse(what,
         "cannot be decoded into {} ({}). Set TMPDIR to a local folder that has {} free and that "
         "all ranks of a node see.",
         temporary_folder(), cause, describe_bytes(size));
}

[[noreturn]] void fail_to_decode(const std::string& what, int64_t size) {
  throw_if_transient(temporary_folder());
  refuse_folder(what, size, last_cause());
}

}  // namespace

File::File(const std::string& path) : name_(path), has_path_(true) {
  retry_io([&] {
    descriptor_ = open_to_read(path, status_);
    if (!descriptor_.valid()) fail_to_open(path);
  });
  if (!S_ISREG(status_.st_mode)) {
    refuse(path, "is not a regular file. Give the path of a file on disk.");
  }
  size_ = status_.st_size;
}

File::File(std::string name, Descriptor descriptor, int64_t size)
    : name_(std::move(name)), descriptor_(std::move(descriptor)), size_(size) {}

// A stale descriptor fails for ever. The new one takes its number in one step, so other threads may
// go on reading. Another file under the same name is not taken: it could hold other images.
void File::reopen() const {
  struct stat status {};
  const Descriptor fresh = open_to_read(name_, status);
  if (!fresh.valid() || status.st_size != status_.st_size || status.st_mtime != status_.st_mtime) {
    return;
  }
  ::dup3(fresh.get(), descriptor_.get(), O_CLOEXEC);
  if (shuffled_) expect_shuffled_reads();
}

void File::read(int64_t offset, std::span<std::byte> out) const {
  bool is_retry = false;
  retry_io([&] {
    if (std::exchange(is_retry, true) && has_path_) reopen();
    while (!out.empty()) {
      const ssize_t count = ::pread(descriptor_.get(), out.data(), out.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_to_read(name_);
      if (count == 0) refuse(name_, "is cut short at byte {}. Copy it again.", offset);
      out = out.subspan(count);
      offset += count;
    }
  });
}

void File::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_decode(name_, size_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::string File::head(int64_t count) const {
  std::string bytes(std::min(count, size_), '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string File::text() const {
  if (size_ > kMaxReadBytes) {
    refuse(name_, "has {}, above the limit of {}. Check that it is the right file.",
           describe_bytes(size_), describe_bytes(kMaxReadBytes));
  }
  return head(size_);
}

void File::expect_shuffled_reads() const {
  shuffled_ = true;
  ::posix_fadvise(descriptor_.get(), 0, 0, POSIX_FADV_RANDOM);
}

Stream open_stream(const std::string& path) {
  return std::bind_front(&GzipReader::read, std::make_shared<GzipReader>(path));
}

std::shared_ptr<const File> decode_once_a_node(const std::string& what, int64_t size,
                                               const Peers& peers,
                                               const std::function<void(const File&)>& fill) {
  const std::string path = peers.once_per_node([&] {
    return retry_io([&] {
      struct statvfs space {};
      if (::statvfs(temporary_folder().c_str(), &space) != 0) fail_to_decode(what, size);
      const auto room = static_cast<int64_t>(space.f_bavail * space.f_frsize);
      if (room < size) refuse_folder(what, size, describe_bytes(room) + " free");
      std::string name = temporary_folder() + "/simclr-decoded-XXXXXX";
      if (!Descriptor(::mkstemp(name.data())).valid()) fail_to_decode(what, size);
      return name;
    });
  });
  Descriptor descriptor(retry_call(path, [&] { return ::open(path.c_str(), O_RDWR | O_CLOEXEC); }));
  if (!descriptor.valid()) refuse_folder(what, size, last_cause());
  auto file = std::make_shared<const File>(what, std::move(descriptor), size);
  // The name goes before the slow part, so that a kill leaves nothing behind.
  try {
    peers.once_per_node([&] {
      retry_call(path, [&] { return ::unlink(path.c_str()); });
      retry_io([&] {
        fill(*file);
        // Closing any copy of the descriptor makes NFS report the writes that it has lost.
        const int copy = ::dup(file->descriptor());
        if (copy < 0 || ::close(copy) != 0) fail_to_decode(what, size);
      });
      return std::string();
    });
  } catch (...) {
    ::unlink(path.c_str());  // if a peer could not open it
    throw;
  }
  return file;
}

}  // namespace simclr
