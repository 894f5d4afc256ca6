#include "io/data/bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <zlib.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "io/data/limits.h"
#include "io/data/opening.h"

namespace simclr {
namespace {

std::string last_cause() { return std::generic_category().message(errno); }

Descriptor open_to_read(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!descriptor.valid()) {
    refuse(path, "cannot be opened ({}). Check the path and its permissions.", last_cause());
  }
  return descriptor;
}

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

}  // namespace

File::File(const std::string& path) : name_(path), descriptor_(open_to_read(path)) {
  struct stat status {};
  if (::fstat(descriptor_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    refuse(path, "is not a regular file. Give the path of a file on disk.");
  }
  size_ = status.st_size;
}

File::File(std::string name, Descriptor descriptor, int64_t size)
    : name_(std::move(name)), descriptor_(std::move(descriptor)), size_(size) {}

void File::read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_.get(), out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse(name_, "cannot be read ({}). Check the file system.", last_cause());
    if (count == 0) refuse(name_, "is cut short at byte {}. Copy it again.", offset);
    out = out.subspan(count);
    offset += count;
  }
}

void File::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse_folder(name_, size_, last_cause());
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
  if (size_ > kMaxPieceBytes) {
    refuse(name_, "has {}, above the limit of {}. Check that it is the right file.",
           describe_bytes(size_), describe_bytes(kMaxPieceBytes));
  }
  return head(size_);
}

void File::expect_shuffled_reads() const {
  ::posix_fadvise(descriptor_.get(), 0, 0, POSIX_FADV_RANDOM);
}

Stream open_stream(const std::string& path) {
  gzFile opened = gzopen(path.c_str(), "rbe");
  if (opened == nullptr) {
    refuse(path, "cannot be opened ({}). Check the path and its permissions.", last_cause());
  }
  return [file = std::shared_ptr<gzFile_s>(opened, gzclose), path](std::span<std::byte> out) {
    const size_t count = gzfread(out.data(), 1, out.size(), file.get());
    int status = Z_OK;
    gzerror(file.get(), &status);
    if (status == Z_ERRNO)
      refuse(path, "cannot be read ({}). Check the file system.", last_cause());
    if (status != Z_OK) refuse(path, "its gzip data is damaged or cut short. Download it again.");
    return count;
  };
}

std::shared_ptr<const File> decode_once_a_node(const std::string& what, int64_t size,
                                               const Peers& peers,
                                               const std::function<void(const File&)>& fill) {
  const std::string path = peers.once_a_node([&] {
    struct statvfs space {};
    if (::statvfs(temporary_folder().c_str(), &space) != 0) refuse_folder(what, size, last_cause());
    const auto room = static_cast<int64_t>(space.f_bavail * space.f_frsize);
    if (room < size) refuse_folder(what, size, describe_bytes(room) + " free");
    std::string name = temporary_folder() + "/simclr-decoded-XXXXXX";
    if (!Descriptor(::mkstemp(name.data())).valid()) refuse_folder(what, size, last_cause());
    return name;
  });
  Descriptor descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!descriptor.valid()) refuse_folder(what, size, last_cause());
  auto file = std::make_shared<const File>(what, std::move(descriptor), size);
  // The name goes before the slow part, so that a kill leaves nothing behind.
  try {
    peers.once_a_node([&] {
      ::unlink(path.c_str());
      fill(*file);
      return std::string();
    });
  } catch (...) {
    ::unlink(path.c_str());  // if a peer could not open it
    throw;
  }
  return file;
}

}  // namespace simclr
