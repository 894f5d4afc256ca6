// The CPU back end, with its collectives over MPI.
#include <vector>

#include "app/comm/device.h"
#include "app/comm/host_resources.h"
#include "app/comm/mpi_handles.h"
#include "kernels/cpu/backend.h"

namespace simclr {
namespace {

class MpiCollectives final : public Collectives {
 public:
  explicit MpiCollectives(const World& world) : world_(world) {}

  void sum(std::span<double> values, Scope scope) override {
    const Pulse::During waiting(world_.pulse(), Activity::kWaitingForRanks);
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_SUM,
                  world_.handles().of(scope));
  }

  void gather(std::span<float> values, std::span<const int64_t> bounds) override {
    const Pulse::During waiting(world_.pulse(), Activity::kWaitingForRanks);
    offsets_.assign(bounds.begin(), bounds.end());
    counts_.resize(bounds.size() - 1);
    for (size_t i = 0; i < counts_.size(); ++i) counts_[i] = offsets_[i + 1] - offsets_[i];
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, values.data(), counts_.data(),
                   offsets_.data(), MPI_FLOAT, MPI_COMM_WORLD);
  }

  void start_sum(std::span<float> values) override {
    const Pulse::During waiting(world_.pulse(), Activity::kWaitingForRanks);
    MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                   MPI_COMM_WORLD, &started_.emplace_back());
  }

  void finish_sums() override {
    const Pulse::During waiting(world_.pulse(), Activity::kWaitingForRanks);
    MPI_Waitall(static_cast<int>(started_.size()), started_.data(), MPI_STATUSES_IGNORE);
    started_.clear();
  }

  // Open MPI moves a non-blocking collective along only inside its own calls.
  void poll() override {
    if (started_.empty()) return;
    const Pulse::During waiting(world_.pulse(), Activity::kWaitingForRanks);
    int finished = 0;
    MPI_Testall(static_cast<int>(started_.size()), started_.data(), &finished, MPI_STATUSES_IGNORE);
    if (finished != 0) started_.clear();
  }

 private:
  const World& world_;
  std::vector<MPI_Request> started_;
  std::vector<int> counts_;
  std::vector<int> offsets_;
};

}  // namespace

Device open_cpu_device(const World& world, int threads) {
  return {make_cpu_backend(threads), std::make_unique<MpiCollectives>(world),
          free_host_bytes(world.size(Scope::kNode))};
}

}  // namespace simclr
