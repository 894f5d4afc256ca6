// The process in which `trainer tune` runs kernels. A CUDA fault is sticky and a kernel that hangs
// cannot be stopped, so the only way on from either is a new process.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "app/runtime/tuning_table.h"
#include "io/util/descriptor.h"
#include "kernels/cuda/conv/workload.h"

namespace simclr {

// The one argument with which the program starts itself as a worker.
inline constexpr std::string_view kTuningWorkerArgument = "--tuning-worker";

struct WorkerRequest {
  enum class Kind : uint8_t { kOpenGpu, kLoad, kMeasure };

  auto fields() { return std::tie(kind, has_precision, precision, workload, choice); }

  Kind kind = Kind::kOpenGpu;
  bool has_precision = false;  // kOpenGpu
  DType precision = DType::kBF16;
  cuda::ConvWorkload workload;  // kLoad
  KernelChoice choice;          // kMeasure, on the workload that is loaded
};

struct WorkerReply {
  // Any number of kWorking replies come before the one that ends a request.
  enum class Kind : uint8_t { kWorking, kDone, kBadInput, kWrongResult, kFailed, kSilent };

  auto fields() { return std::tie(kind, error, key, candidates, seconds); }

  Kind kind = Kind::kDone;
  std::string error;
  TuningKey key;                         // of kOpenGpu
  std::vector<KernelChoice> candidates;  // of kLoad; the default is first
  double seconds = 0;                    // of kMeasure
};

// The tuner's end. The process is killed with it.
class TuningWorker {
 public:
  TuningWorker();
  ~TuningWorker();
  TuningWorker(const TuningWorker&) = delete;
  TuningWorker& operator=(const TuningWorker&) = delete;

  // kSilent if the worker says nothing for `patience` seconds, and kFailed if it dies. After any
  // reply but kDone, the worker is of no more use.
  WorkerReply ask(WorkerRequest request, double patience);

 private:
  // Ends the process, and says how it ended.
  std::string end();

  Descriptor socket_;
  pid_t process_ = -1;
};

// The worker's end. The next request, or nothing when the tuner has gone.
std::optional<WorkerRequest> receive_request();
void send_reply(WorkerReply reply);

// Answers requests, without MPI, and returns the exit status. It comes from cuda_tuning.cpp, or
// from no_cuda_device.cpp in a build without CUDA.
int serve_tuner();

}  // namespace simclr
