// Defines the functions of nccl.h that we use, each as a call into the loaded library.
#include "app/runtime/nccl_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nccl.h>

namespace simclr {
namespace {

struct NcclLibrary {
  NcclLibrary() : handle(dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL)) {
    if (handle == nullptr) {
      failure = dlerror();
    } else if (const auto get_version = find<decltype(ncclGetVersion)>("ncclGetVersion")) {
      get_version(&version);
    }
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle, name));
  }

  void* handle;  // never closed: NCCL's threads may outlive main
  int version = 0;
  std::string failure;
};

const NcclLibrary& library() {
  static const NcclLibrary loaded;
  return loaded;
}

}  // namespace

std::optional<std::string> why_no_nccl() {
  if (library().version >= NCCL_VERSION(2, 14, 0)) return std::nullopt;
  return fmt::format(
      "NCCL cannot be used ({}); install libnccl2, load its module, or add its folder to "
      "LD_LIBRARY_PATH",
      library().handle == nullptr ? library().failure : "libnccl.so.2 is older than 2.14");
}

std::string describe_nccl() {
  if (why_no_nccl()) return "no NCCL";
  const int version = library().version;
  return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace simclr

#define SIMCLR_CALL(name, ...)                                                \
  static const auto function = simclr::library().find<decltype(name)>(#name); \
  return function(__VA_ARGS__)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { SIMCLR_CALL(ncclGetUniqueId, id); }
ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  SIMCLR_CALL(ncclCommInitRankConfig, communicator, ranks, id, rank, config);
}
ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  SIMCLR_CALL(ncclCommFinalize, communicator);
}
ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  SIMCLR_CALL(ncclCommDestroy, communicator);
}
ncclResult_t ncclCommAbort(ncclComm_t communicator) { SIMCLR_CALL(ncclCommAbort, communicator); }
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  SIMCLR_CALL(ncclCommGetAsyncError, communicator, state);
}
const char* ncclGetErrorString(ncclResult_t result) { SIMCLR_CALL(ncclGetErrorString, result); }
const char* ncclGetLastError(ncclComm_t communicator) {
  SIMCLR_CALL(ncclGetLastError, communicator);
}
ncclResult_t ncclGroupStart() { SIMCLR_CALL(ncclGroupStart); }
ncclResult_t ncclGroupEnd() { SIMCLR_CALL(ncclGroupEnd); }
ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  SIMCLR_CALL(ncclAllReduce, from, to, count, type, operation, communicator, stream);
}
ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  SIMCLR_CALL(ncclAllGather, from, to, count, type, communicator, stream);
}
ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  SIMCLR_CALL(ncclBroadcast, from, to, count, type, root, communicator, stream);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
