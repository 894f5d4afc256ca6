// The NCCL calls that the trainer makes, carried by MPI when their turn on the stream comes.
//
// It is as strict as NCCL may be. Ranks must join with the same id and make the same calls in the
// same order, and a call reaches its stream only after ncclCommGetAsyncError has reported it done.
#include <mpi.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <utility>

#include "app/comm/nccl_library.h"
#include "tests/cuda_on_cpu/device_memory.h"
#include "tests/cuda_on_cpu/instructions.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/streams.h"

using namespace cuda_on_cpu;

struct ncclComm {
  MPI_Comm ranks = MPI_COMM_NULL;
  std::vector<std::pair<cudaStream_t, std::function<void()>>> in_progress;
  int polls_left = 0;
  int messages = 0;
};

namespace {

enum class Collective : uint8_t { kAllReduce, kAllGather, kBroadcast };

struct Call {
  Collective collective;
  const void* from;
  void* to;
  size_t count;
  ncclDataType_t type;
  int root = 0;
};

std::atomic<bool> aborted = false;
int group_depth = 0;
ncclResult_t group_result = ncclSuccess;
std::string last_error;

ncclResult_t refuse(const std::string& why) {
  last_error = why;
  return group_result = ncclInvalidUsage;
}

// Like NCCL's kernels, it spins until all ranks have come, or until a communicator is aborted.
bool meets_the_others(const Call& call, MPI_Comm ranks) {
  static std::array<int64_t, 8> extremes;  // MPI may still write here after an abort
  if (aborted) return false;
  const std::array<int64_t, 4> own{static_cast<int>(call.collective),
                                   static_cast<int64_t>(call.count), call.type, call.root};
  for (size_t i = 0; i < own.size(); ++i) {
    extremes[2 * i] = own[i];
    extremes[2 * i + 1] = -own[i];
  }
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, extremes.data(), extremes.size(), MPI_INT64_T, MPI_MAX, ranks,
                 &request);
  for (int done = 0; done == 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE)) {
    if (aborted) return false;
  }
  for (size_t i = 0; i < own.size(); ++i) {
    if (extremes[2 * i] != -extremes[2 * i + 1])
      report_fault("the ranks made different NCCL calls");
  }
  return fault().empty();
}

void sum_bf16(std::vector<std::byte>& bytes, MPI_Comm ranks) {
  auto* values = reinterpret_cast<uint16_t*>(bytes.data());
  std::vector<float> sums(bytes.size() / sizeof(uint16_t));
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = widen(Format::kBf16, values[i]);
  PMPI_Allreduce(MPI_IN_PLACE, sums.data(), static_cast<int>(sums.size()), MPI_FLOAT, MPI_SUM,
                 ranks);
  for (size_t i = 0; i < sums.size(); ++i) values[i] = narrow(Format::kBf16, sums[i]);
}

void carry_out(const Call& call, MPI_Comm ranks) {
  if (!meets_the_others(call, ranks)) return;
  const int count = static_cast<int>(call.count);
  // Through host memory, which MPI's transports can reach at any time.
  MPI_Datatype type = call.type == ncclDouble ? MPI_DOUBLE : MPI_FLOAT;
  const size_t bytes =
      call.count * (call.type == ncclDouble ? 8 : (call.type == ncclFloat ? 4 : 2));
  int size = 0;
  MPI_Comm_size(ranks, &size);
  const size_t result_bytes = call.collective == Collective::kAllGather ? bytes * size : bytes;
  if (!is_device_memory(call.from, bytes) || !is_device_memory(call.to, result_bytes)) {
    return report_fault("an NCCL call reaches outside device memory");
  }
  const auto* first = static_cast<const std::byte*>(call.from);
  const std::vector<std::byte> given(first, first + bytes);
  std::vector<std::byte> result = given;
  result.resize(result_bytes);
  if (call.type == ncclBfloat16) {
    sum_bf16(result, ranks);
  } else if (call.collective == Collective::kAllReduce) {
    PMPI_Allreduce(given.data(), result.data(), count, type, MPI_SUM, ranks);
  } else if (call.collective == Collective::kAllGather) {
    PMPI_Allgather(given.data(), count, type, result.data(), count, type, ranks);
  } else {
    PMPI_Bcast(result.data(), count, type, call.root, ranks);
  }
  std::memcpy(call.to, result.data(), result_bytes);
}

ncclResult_t start(const Call& call, ncclComm_t comm, cudaStream_t stream) {
  const bool sums_bf16 = call.type == ncclBfloat16 && call.collective == Collective::kAllReduce;
  if (call.type != ncclFloat && call.type != ncclDouble && !sums_bf16)
    return refuse("an unknown type");
  if (group_depth == 0 && comm->polls_left > 0) return refuse("the last call is still in progress");
  if (is_capturing() && std::getenv("NCCL_GRAPH_REGISTER") == nullptr)
    return refuse("by default a captured call registers its buffers, and may then hang");
  comm->in_progress.emplace_back(stream, [call, ranks = comm->ranks] { carry_out(call, ranks); });
  comm->polls_left = 2;
  return group_depth > 0 ? ncclSuccess : ncclInProgress;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "an error of the stand-in"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device entropy;
  for (char& byte : id->internal) byte = static_cast<char>(entropy());
  return ncclSuccess;
}

// Every rank of the job calls this at once. Those who bring the same id become one communicator.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return refuse("a blocking communicator cannot be given up");
  uint32_t colour = 0;
  std::memcpy(&colour, id.internal, sizeof colour);
  MPI_Comm ranks = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, static_cast<int>(colour >> 1), rank, &ranks);
  int joined = 0;
  int place = 0;
  MPI_Comm_size(ranks, &joined);
  MPI_Comm_rank(ranks, &place);
  if (joined != size || place != rank) return refuse("the ranks brought different ids");
  *comm = new ncclComm{ranks, {}, 2};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->polls_left > 0 && --comm->polls_left > 0 ? ncclInProgress : ncclSuccess;
  if (*state == ncclInProgress) return ncclSuccess;
  for (auto& [stream, work] : std::exchange(comm->in_progress, {})) {
    enqueue(stream, std::move(work));
    ++comm->messages;
  }
  if (comm->messages > settings().messages_before_failure) {
    last_error = "a peer has gone";
    *state = ncclRemoteError;
  }
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  finish_everything();
  comm->polls_left = 2;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (record().live_graphs > 0) {
    std::fputs("NCCL would hang: a graph has outlived its communicator\n", stderr);
    std::abort();
  }
  MPI_Comm_free(&comm->ranks);
  delete comm;
  return ncclSuccess;
}

// Called from another thread, so it leaves MPI alone.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  aborted = true;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  if (group_depth++ == 0) group_result = ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  --group_depth;
  return group_result == ncclSuccess ? ncclInProgress : group_result;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  if (operation != ncclSum) return refuse("an unknown reduction");
  return start({Collective::kAllReduce, from, to, count, type}, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return start({Collective::kAllGather, from, to, count, type}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return start({Collective::kBroadcast, from, to, count, type, root}, comm, stream);
}

int MPI_Comm_split_type(MPI_Comm ranks, int /*type*/, int key, MPI_Info /*hints*/, MPI_Comm* node) {
  int rank = 0;
  MPI_Comm_rank(ranks, &rank);
  return MPI_Comm_split(ranks, rank / settings().ranks_per_node, key, node);
}

// A real GPU works on while its host waits in MPI, and a peer's GPU may need it to. This one does
// not, so it catches up first.

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm ranks) {
  finish_everything();
  return PMPI_Bcast(data, count, type, root, ranks);
}

int MPI_Allreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op operation,
                  MPI_Comm ranks) {
  finish_everything();
  return PMPI_Allreduce(from, to, count, type, operation, ranks);
}

int MPI_Allgather(const void* from, int count, MPI_Datatype type, void* to, int to_count,
                  MPI_Datatype to_type, MPI_Comm ranks) {
  finish_everything();
  return PMPI_Allgather(from, count, type, to, to_count, to_type, ranks);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

std::optional<std::string> simclr::why_no_nccl() { return std::nullopt; }
std::string simclr::describe_nccl() { return "a stand-in for NCCL"; }
