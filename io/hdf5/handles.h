// HDF5's C interface, made safe. For the sources in io/ alone.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace simclr::hdf5 {

// Held around every call into HDF5, most builds of which are not thread-safe. It may be nested, and
// it keeps the library from printing its error stack.
class Lock {
 public:
  Lock();

 private:
  std::lock_guard<std::recursive_mutex> guard_;
};

// Owns an identifier of any kind, or the negative value of a failed call.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  hid_t get() const { return id_; }
  bool valid() const { return id_ >= 0; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// The innermost cause of the call that has just failed. The next call into HDF5 forgets it.
std::string last_error();

// Through driver.h, which never locks a file: that fails on NFS and on some parallel file systems.
// H5Pset_file_locking must not be added. HDF5 1.10 does not pass it on to virtual sources, and then
// reads one that is open already, with the other setting, as fill values.
Handle file_access();

// Throws InputError.
Handle open_read_only(const std::string& path, const Handle& access = file_access());

std::vector<int64_t> shape_of(const Handle& dataset);

}  // namespace simclr::hdf5
