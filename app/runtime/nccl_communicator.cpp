#include "app/runtime/nccl_communicator.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>

#include "app/runtime/describe_failure.h"
#include "app/runtime/nccl_collectives.h"

namespace simclr {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void fail(const char* doing, const std::string& why) {
  throw NcclError(std::string("NCCL failed while ") + doing + ": " + why +
                  " (NCCL_DEBUG=WARN makes it say more)");
}

void check_result(ncclResult_t result, const char* doing) {
  if (result == ncclSuccess) return;
  const std::string detail = ncclGetLastError(nullptr);
  fail(doing, ncclGetErrorString(result) + (detail.empty() ? "" : ": " + detail));
}

}  // namespace

NcclCommunicator::NcclCommunicator(const World& world, Scope scope)
    : heartbeat_(world.heartbeat()) {
  ncclUniqueId id{};
  if (world.rank(scope) == 0) check_result(ncclGetUniqueId(&id), "making an id");
  world.broadcast(id, scope);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  const int size = world.size(scope);
  const int rank = world.rank(scope);
  const Heartbeat::During waiting(heartbeat_, Activity::kWaitingForRanks);
  ncclComm_t connected = nullptr;  // NCCL frees one that fails to connect
  check_result(ncclCommInitRankConfig(&connected, size, id, rank, &config), "connecting the ranks");
  handle_ = connected;
}

NcclCommunicator::~NcclCommunicator() {
  // Finalising waits for the peers, who know nothing of an exception here.
  if (std::uncaught_exceptions() > 0) abort();
  try {
    if (handle_ != nullptr) {
      call("disconnecting", ncclCommFinalize);
      ncclCommDestroy(handle_);
    }
  } catch (const std::exception&) {
    abort();
  }
  if (aborted_.valid()) aborted_.wait_for(5s);
}

ncclComm_t NcclCommunicator::handle() const {
  if (handle_ == nullptr) fail("starting a message", "it was shut down after an earlier failure");
  return handle_;
}

void NcclCommunicator::call(const char* doing,
                            const std::function<ncclResult_t(ncclComm_t)>& function) const {
  const Heartbeat::During waiting(heartbeat_, Activity::kWaitingForRanks);
  check_result(function(handle()), doing);
}

void NcclCommunicator::check() const {
  ncclResult_t state = ncclSuccess;
  check_result(ncclCommGetAsyncError(handle(), &state), "asking for its state");
  check_result(state, "exchanging data");
}

// ncclCommAbort stops the kernels first, but returns only when the graphs that captured them are
// gone and other communicators' kernels have ended. This thread has to stay free to see to that.
void NcclCommunicator::abort() noexcept {
  if (handle_ == nullptr) return;
  std::packaged_task<void()> task(
      [handle = std::exchange(handle_, nullptr)] { ncclCommAbort(handle); });
  aborted_ = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::exception& error) {
    // Kernels that nothing can stop would keep the process from ending in any other way.
    std::fprintf(stderr, "trainer: error: while ending NCCL: %s\n",
                 describe_failure(error).c_str());
    std::_Exit(1);
  }
}

}  // namespace simclr
