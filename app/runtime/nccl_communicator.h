// One blocking NCCL communicator. A call that waits for a dead peer is ended by the job's Watchdog.
// A non-blocking one would launch from a thread of NCCL's own, which up to NCCL 2.23 makes GPU 0
// current and so takes memory there for every rank.
#pragma once

#include <nccl.h>

#include <functional>
#include <future>

#include "app/runtime/world.h"

namespace simclr {

class NcclCommunicator {
 public:
  // Collective over `scope`, on the calling thread's GPU.
  NcclCommunicator(const World& world, Scope scope);
  // Graphs that captured calls on it must have been destroyed: NCCL waits for that.
  ~NcclCommunicator();
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // Makes a call of nccl.h, which may wait for the peers. Throws if it fails, or after abort().
  void call(const char* doing, const std::function<ncclResult_t(ncclComm_t)>& function) const;

  // Throws if the transport has failed.
  void check() const;

  // Makes its kernels give up, so that the GPU's queues drain. Returns at once.
  void abort() noexcept;

 private:
  ncclComm_t handle() const;

  Heartbeat& heartbeat_;
  ncclComm_t handle_ = nullptr;
  std::future<void> aborted_;
};

}  // namespace simclr
