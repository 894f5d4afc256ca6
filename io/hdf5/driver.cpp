#include "io/hdf5/driver.h"

#include <fcntl.h>
#include <sys/resource.h>

#if H5_VERSION_GE(1, 14, 0)
#include <H5FDdevelop.h>
#endif

#include <algorithm>
#include <exception>
#include <list>
#include <memory>
#include <optional>
#include <utility>

#include "io/hdf5/handles.h"
#include "io/util/bytes.h"
#include "io/util/file_system.h"
#include "io/util/retry.h"
#include "io/util/writable_file.h"

namespace simclr::hdf5 {
namespace {

// Of this thread's innermost run_checked(). HDF5 gives a driver no way to reach its caller.
thread_local std::exception_ptr* first_failure = nullptr;
thread_local const std::string* checked_path = nullptr;
thread_local std::vector<std::string>* opened_paths = nullptr;

struct OpenFile : H5FD_t {
  std::string path;
  std::optional<File> input;             // empty while its descriptor is given up
  std::list<OpenFile*>::iterator place;  // in open_inputs(), while there is an `input`
  time_t modified = 0;
  std::optional<WritableFile> output;
  std::exception_ptr write_failure;
  int descriptor = -1;
  std::pair<dev_t, ino_t> identity;
  haddr_t allocated = 0;
  haddr_t size = 0;
};

OpenFile& own(H5FD_t* file) { return *static_cast<OpenFile*>(file); }
const OpenFile& own(const H5FD_t* file) { return *static_cast<const OpenFile*>(file); }

// HDF5 keeps every source of a virtual dataset open, and there may be more of them than a process
// has descriptors. So inputs hold at most a quarter of those. The least recently read is first.
std::list<OpenFile*>& open_inputs() {
  static auto* const inputs = new std::list<OpenFile*>;  // files may be closed during exit
  return *inputs;
}

bool has_spare_descriptor() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) != 0 || open_inputs().size() <= limit.rlim_cur / 4;
}

void close_input(OpenFile& file) {
  open_inputs().erase(file.place);
  file.input.reset();
  file.descriptor = -1;
}

void open_input(OpenFile& file) {
  if (!has_spare_descriptor()) allow_many_open_files();
  if (!has_spare_descriptor()) close_input(*open_inputs().front());
  file.descriptor = file.input.emplace(file.path).descriptor();
  file.place = open_inputs().insert(open_inputs().end(), &file);
}

const File& input_of(OpenFile& file) {
  if (!file.input) {
    open_input(file);
    if (file.input->status().st_mtime != file.modified ||
        static_cast<haddr_t>(file.input->size()) != file.size) {
      close_input(file);
      throw FileAccessError(file.path + ": has changed while it was being read. Start again.");
    }
  }
  open_inputs().splice(open_inputs().end(), open_inputs(), file.place);
  return *file.input;
}

// Returns what `work` threw. errno is left to the few system calls that HDF5 makes itself.
template <class Work>
std::exception_ptr record_failure(const Work& work) {
  const int error = errno;
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
    if (first_failure != nullptr && !*first_failure) *first_failure = failure;
  }
  errno = error;
  return failure;
}

// Once a call is lost, the rest of it need not wait for the file system again.
template <class Work>
herr_t try_reading(const Work& work) {
  return (first_failure != nullptr && *first_failure) || record_failure(work) ? -1 : 0;
}

// HDF5 is never told of a failed write, because it cannot close such a file, and crashes when it
// meets it again. The writes after it are dropped.
template <class Work>
herr_t try_writing(OpenFile& file, const Work& work) {
  file.write_failure = record_failure([&] {
    if (file.write_failure) std::rethrow_exception(file.write_failure);
    work();
  });
  return 0;
}

H5FD_t* open_file(const char* path, unsigned flags, hid_t /*access*/, haddr_t /*most*/) {
  std::unique_ptr<OpenFile> opened;
  try_reading([&] {
    // HDF5 looks for a linked file in several places, and for a file before it creates it.
    const bool creates = (flags & H5F_ACC_CREAT) != 0;
    const bool reads = (flags & H5F_ACC_RDWR) == 0;
    const bool must_exist = reads && checked_path != nullptr && *checked_path == path;
    if (!creates && !must_exist && !is_file(path)) return;
    auto file = std::make_unique<OpenFile>();
    file->path = path;
    if (reads) {
      if (opened_paths != nullptr) opened_paths->emplace_back(path);
      open_input(*file);
    } else {
      const int mode = (creates ? O_CREAT : 0) | ((flags & H5F_ACC_TRUNC) != 0 ? O_TRUNC : 0);
      file->descriptor = file->output.emplace(path, mode).descriptor();
    }
    const struct stat status = file->input ? file->input->status() : file->output->status();
    file->identity = {status.st_dev, status.st_ino};
    file->size = status.st_size;
    file->modified = status.st_mtime;
    opened = std::move(file);
  });
  return opened.release();
}

herr_t close_file(H5FD_t* handle) {
  const std::unique_ptr<OpenFile> file(&own(handle));
  if (file->input) close_input(*file);
  return file->output ? try_writing(*file, [&] { file->output->close(); }) : 0;
}

herr_t read_file(H5FD_t* handle, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset,
                 size_t count, void* buffer) {
  OpenFile& file = own(handle);
  const std::span out(static_cast<std::byte*>(buffer), count);
  return try_reading([&] {
    if (file.write_failure) std::rethrow_exception(file.write_failure);
    if (file.output) return file.output->read(offset, out);
    // A driver gives zeros past the end of the file.
    const size_t stored = offset < file.size ? std::min<haddr_t>(count, file.size - offset) : 0;
    input_of(file).read(offset, out.first(stored));
    std::fill(out.begin() + stored, out.end(), std::byte{0});
  });
}

herr_t write_file(H5FD_t* handle, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset,
                  size_t count, const void* buffer) {
  OpenFile& file = own(handle);
  file.size = std::max<haddr_t>(file.size, offset + count);
  return try_writing(file, [&] {
    file.output.value().write(offset, std::span(static_cast<const std::byte*>(buffer), count));
  });
}

herr_t fit_to_allocation(H5FD_t* handle, hid_t /*transfer*/, hbool_t /*closing*/) {
  OpenFile& file = own(handle);
  if (!file.output || file.size == file.allocated) return 0;
  file.size = file.allocated;
  return try_writing(file, [&] { file.output->resize(file.size); });
}

// By name, since each release of HDF5 adds members. With no `lock`, no file is ever locked.
H5FD_class_t describe_driver() {
  H5FD_class_t driver{.fl_map = H5FD_FLMAP_DICHOTOMY};
#if H5_VERSION_GE(1, 14, 0)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = H5_VFD_RESERVED;  // the first that is not HDF5's own; no file stores it
#endif
  driver.name = "simclr";
  driver.maxaddr = INT64_MAX;
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.open = open_file;
  driver.close = close_file;
  driver.read = read_file;
  driver.write = write_file;
  driver.truncate = fit_to_allocation;
  driver.cmp = [](const H5FD_t* left, const H5FD_t* right) {
    const auto order = own(left).identity <=> own(right).identity;
    return order < 0 ? -1 : order > 0 ? 1 : 0;
  };
  // The default driver's, so that files are laid out alike and symbolic links are resolved.
  driver.query = [](const H5FD_t* /*file*/, unsigned long* features) -> herr_t {
    *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA |
                H5FD_FEAT_DATA_SIEVE | H5FD_FEAT_AGGREGATE_SMALLDATA |
                H5FD_FEAT_POSIX_COMPAT_HANDLE | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
    return 0;
  };
  driver.get_handle = [](H5FD_t* file, hid_t /*access*/, void** handle) -> herr_t {
    *handle = &own(file).descriptor;
    return 0;
  };
  driver.get_eof = [](const H5FD_t* file, H5FD_mem_t /*kind*/) { return own(file).size; };
  driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t /*kind*/) { return own(file).allocated; };
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t /*kind*/, haddr_t end) -> herr_t {
    own(file).allocated = end;
    return 0;
  };
  return driver;
}

}  // namespace

hid_t driver() {
  static const H5FD_class_t description = describe_driver();
  static const hid_t id = H5FDregister(&description);
  return id;
}

void run_checked(const std::string& path, const std::function<void()>& calls) {
  const Lock lock;
  std::exception_ptr failure;
  std::exception_ptr thrown;
  std::exception_ptr* const outer = std::exchange(first_failure, &failure);
  const std::string* const outer_path = std::exchange(checked_path, &path);
  errno = 0;
  try {
    calls();
  } catch (...) {
    thrown = std::current_exception();
  }
  first_failure = outer;
  checked_path = outer_path;
  if (failure) std::rethrow_exception(failure);
  throw_if_transient(path);  // HDF5 itself resolves links, and reads external raw storage
  if (thrown) std::rethrow_exception(thrown);
}

void run_retried(const std::string& path, const std::function<void()>& calls) {
  retry_io([&] { run_checked(path, calls); });
}

std::vector<std::string> files_opened_by(const std::function<void()>& calls) {
  std::vector<std::string> paths;
  std::vector<std::string>* const outer = std::exchange(opened_paths, &paths);
  try {
    calls();
  } catch (...) {
    opened_paths = outer;
    throw;
  }
  opened_paths = outer;
  return paths;
}

}  // namespace simclr::hdf5
