// One non-blocking NCCL communicator. A blocking one would wait for a dead peer for ever; this one
// throws when the transport notices, and the job's Watchdog has the deadline for when it does not.
#pragma once

#include <nccl.h>

#include <future>

#include "app/comm/world.h"

namespace simclr {

class NcclCommunicator {
 public:
  // Collective over `scope`, on the calling thread's GPU.
  NcclCommunicator(const World& world, Scope scope);
  // Graphs that captured calls on it must have been destroyed: NCCL waits for that.
  ~NcclCommunicator();
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // Throws after abort().
  ncclComm_t handle() const;

  // Takes the result of a call on handle(). Until this returns, the call's work may not be on its
  // stream yet, and no other call may be made. Throws if the call failed.
  void complete(ncclResult_t result, const char* doing) const;

  // Throws if the transport has failed.
  void check() const;

  // Makes its kernels give up, so that the GPU's queues drain. Returns at once.
  void abort() noexcept;

 private:
  Pulse& pulse_;
  ncclComm_t handle_ = nullptr;
  std::future<void> aborted_;
};

}  // namespace simclr
