#include "io/hdf5/handles.h"

#include <fmt/format.h>

#include <string_view>

#include "io/hdf5/driver.h"
#include "io/hdf5/start.h"
#include "io/hdf5/unsupported.h"
#include "io/util/input_error.h"

namespace simclr::hdf5 {
namespace {

std::recursive_mutex& library_mutex() {
  static std::recursive_mutex mutex;
  // After a file has failed to close, as on a full disk, HDF5's exit handler crashes on it.
  [[maybe_unused]] static const herr_t no_exit_handler = H5dont_atexit();
  return mutex;
}

// A failed system call is described by a dump of addresses around the one part that helps.
std::string without_dump(std::string_view description) {
  constexpr std::string_view kPrefix = "error message = '";
  const size_t start = description.find(kPrefix);
  if (start == std::string_view::npos) return std::string(description);
  description.remove_prefix(start + kPrefix.size());
  return std::string(description.substr(0, description.find('\'')));
}

}  // namespace

Lock::Lock() : guard_(library_mutex()) {
  // Thread-safe builds keep this setting for each thread.
  thread_local const herr_t silenced = H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  static_cast<void>(silenced);
}

Handle::~Handle() {
  if (!valid()) return;
  const Lock lock;
  H5Idec_ref(id_);
}

std::string last_error() {
  std::string cause = "unknown HDF5 error";
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
    if (depth == 0 && error->desc != nullptr) {
      *static_cast<std::string*>(out) = without_dump(error->desc);
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
  return cause;
}

Handle file_access() {
  const Lock lock;
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_driver(access.get(), driver(), nullptr);
  return access;
}

Handle open_read_only(const std::string& path, const Handle& access) {
  Handle file;
  std::string cause;
  run_retried(path, [&] {
    file = Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.get()));
    if (!file.valid()) cause = last_error();
  });
  if (!file.valid())
    throw InputError(fmt::format("{}: {}.", path, explain_failed_open(path, cause)));
  return file;
}

std::vector<int64_t> shape_of(const Handle& dataset) {
  const Lock lock;
  const Handle space(H5Dget_space(dataset.get()));
  hsize_t sizes[H5S_MAX_RANK];
  const int rank = H5Sget_simple_extent_dims(space.get(), sizes, nullptr);
  return {sizes, sizes + (rank > 0 ? rank : 0)};
}

}  // namespace simclr::hdf5

void simclr::start_hdf5() {
  const std::lock_guard lock(hdf5::library_mutex());
  H5open();
}
