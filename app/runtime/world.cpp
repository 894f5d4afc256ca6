// MPI's default error handler ends the whole job, so no call's result needs checking.
#include "app/runtime/world.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "app/runtime/agreed_io_error.h"
#include "app/runtime/describe_failure.h"
#include "app/runtime/mpi_handles.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

int64_t reduce(World::Handles& handles, int64_t value, MPI_Op operation, Scope scope) {
  const Heartbeat::During waiting(handles.heartbeat, Activity::kWaitingForRanks);
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, operation, handles.of(scope));
  return value;
}

}  // namespace

World::World() : handles_(std::make_unique<Handles>()) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &handles_->node);
  char name[MPI_MAX_PROCESSOR_NAME];
  int length = 0;
  MPI_Get_processor_name(name, &length);
  handles_->host.assign(name, length);
}

World::~World() {
  MPI_Comm_free(&handles_->node);
  MPI_Finalize();
}

int World::rank(Scope scope) const {
  int rank = 0;
  MPI_Comm_rank(handles_->of(scope), &rank);
  return rank;
}

int World::size(Scope scope) const {
  int size = 0;
  MPI_Comm_size(handles_->of(scope), &size);
  return size;
}

const std::string& World::host() const { return handles_->host; }

Heartbeat& World::heartbeat() const { return handles_->heartbeat; }

std::string World::library() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  std::string version = text;
  std::replace(version.begin(), version.end(), '\t', ' ');  // MPICH's has one
  return version.substr(0, version.find_first_of(",\n"));
}

void World::broadcast_bytes(std::span<std::byte> bytes, Scope scope) const {
  constexpr size_t kMostBytes = 1 << 30;  // MPI counts in int
  const Heartbeat::During waiting(heartbeat(), Activity::kWaitingForRanks);
  for (size_t done = 0; done < bytes.size(); done += kMostBytes) {
    const auto count = static_cast<int>(std::min(kMostBytes, bytes.size() - done));
    MPI_Bcast(&bytes[done], count, MPI_BYTE, 0, handles_->of(scope));
  }
}

int64_t World::all_reduce_sum(int64_t value, Scope scope) const {
  return reduce(*handles_, value, MPI_SUM, scope);
}

int64_t World::all_reduce_max(int64_t value) const {
  return reduce(*handles_, value, MPI_MAX, Scope::kWorld);
}

void World::all_reduce_sum(std::span<double> values) const {
  const Heartbeat::During waiting(heartbeat(), Activity::kWaitingForRanks);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_SUM,
                MPI_COMM_WORLD);
}

std::vector<std::byte> World::all_gather_bytes(std::span<const std::byte> own, Scope scope) const {
  const Heartbeat::During waiting(heartbeat(), Activity::kWaitingForRanks);
  const auto length = static_cast<int>(own.size());
  std::vector<int> lengths(size(scope));
  MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, handles_->of(scope));
  std::vector<int> offsets{0};
  for (const int each : lengths) offsets.push_back(offsets.back() + each);
  std::vector<std::byte> all(offsets.back());
  MPI_Allgatherv(own.data(), length, MPI_BYTE, all.data(), lengths.data(), offsets.data(), MPI_BYTE,
                 handles_->of(scope));
  return all;
}

void World::sync_errors(const std::function<void()>& work) const {
  constexpr char kBadInput = 'I';
  constexpr char kIoError = 'O';
  constexpr char kOther = 'F';
  std::string report;
  try {
    work();
  } catch (const InputError& error) {
    report = kBadInput + std::string(error.what());
  } catch (const LastingIoError& error) {
    report = kIoError + std::string(error.what());
  } catch (const std::exception& error) {
    report = kOther + describe_failure(error);
  }
  const int64_t failures = all_reduce_sum(report.empty() ? 0 : 1);
  if (failures == 0) return;

  const std::vector<std::string> reports = all_gather(report);
  const auto first = std::find_if(reports.begin(), reports.end(),
                                  [](const std::string& each) { return !each.empty(); });
  const auto first_rank = first - reports.begin();
  const std::string where =
      fmt::format("rank {} on {}", first_rank, all_gather(host())[first_rank]);
  const std::string message = first->substr(1);
  if (first->front() == kIoError) throw AgreedIoError(fmt::format("{}: {}", where, message));
  if (first->front() == kOther) throw AgreedFailure(fmt::format("{}: {}", where, message));
  if (failures == size() || (failures == 1 && first_rank == 0)) throw AgreedInputError(message);
  throw AgreedInputError(
      fmt::format("{} (seen by {} of {} ranks, first by {}; every node must see the same files at "
                  "the same paths)",
                  message, failures, size(), where));
}

void World::abort(int status) const {
  if (size() > 1) MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace simclr
