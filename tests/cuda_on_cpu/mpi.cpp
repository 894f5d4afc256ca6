// The emulated program's MPI calls that differ from MPI's own, through its profiling interface.
#include <mpi.h>

#include <algorithm>

#include "tests/cuda_on_cpu/environment.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/streams.h"

using namespace cuda_on_cpu;

namespace {

int size_of(MPI_Comm ranks) {
  int size = 0;
  MPI_Comm_size(ranks, &size);
  return size;
}

// A real GPU works on while its host waits in MPI, and a peer's GPU may need it to. This one does
// not, so it catches up first. A lone rank has no such peer, and keeps two steps in flight.
void catch_up_for_peers() {
  if (size_of(MPI_COMM_WORLD) > 1) finish_everything();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): MPI's names are not ours

int MPI_Comm_split_type(MPI_Comm ranks, int /*type*/, int key, MPI_Info /*hints*/, MPI_Comm* node) {
  int rank = 0;
  MPI_Comm_rank(ranks, &rank);
  return MPI_Comm_split(ranks, rank / settings().ranks_per_node, key, node);
}

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm ranks) {
  catch_up_for_peers();
  return PMPI_Bcast(data, count, type, root, ranks);
}

int MPI_Allreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op operation,
                  MPI_Comm ranks) {
  catch_up_for_peers();
  return PMPI_Allreduce(from, to, count, type, operation, ranks);
}

int MPI_Allgather(const void* from, int count, MPI_Datatype type, void* to, int to_count,
                  MPI_Datatype to_type, MPI_Comm ranks) {
  catch_up_for_peers();
  return PMPI_Allgather(from, count, type, to, to_count, to_type, ranks);
}

// With WRONG_COLLECTIVE=MPI_Allgatherv, the CPU back end's all-gather permutes its ranks.
int MPI_Allgatherv(const void* from, int count, MPI_Datatype type, void* to, const int counts[],
                   const int offsets[], MPI_Datatype to_type, MPI_Comm ranks) {
  const int result = PMPI_Allgatherv(from, count, type, to, counts, offsets, to_type, ranks);
  if (to_type == MPI_FLOAT && from_environment("WRONG_COLLECTIVE") == "MPI_Allgatherv") {
    auto* values = static_cast<float*>(to);
    const int last = size_of(ranks) - 1;
    std::rotate(values, values + offsets[last], values + offsets[last] + counts[last]);
  }
  return result;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
