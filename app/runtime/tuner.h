// Finds the fastest correct kernel for each convolution of a job.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "app/cli/console.h"
#include "app/runtime/tuning_worker.h"

namespace simclr {

// A convolution of the job, and how often a step runs it with each set of optional arguments.
struct TuningTask {
  cuda::ConvProblem problem;
  std::map<cuda::ConvWorkload, int> calls;
};

struct TunerLimits {
  double total_seconds = 100;   // not counting what kernels that fail cost
  double kernel_seconds = 10;   // after which a kernel counts as hung
  double start_seconds = 1800;  // for a worker to open the GPU, or to make a shape's data
};

struct TuningResult {
  TuningTable table;
  std::map<cuda::ConvProblem, std::string> notes;  // the times of each row
  int checked = 0;                                 // pairs of a shape and a candidate that passed
  int changed = 0;                                 // rows that differ from the default
  int out_of_time = 0;                             // tasks that have no row for that reason
  std::vector<cuda::ConvProblem> without_kernel;   // because all of theirs failed
};

class Tuner {
 public:
  // Opens the first GPU, at its fastest precision if none is given. Throws InputError if it cannot
  // run this build.
  Tuner(Console& console, std::optional<DType> precision, const TunerLimits& limits);

  const TuningKey& key() const { return key_; }

  // In this order, until the time is up. Warns of each kernel that fails.
  TuningResult run(const std::vector<TuningTask>& tasks);

 private:
  struct Timing {
    KernelChoice choice;
    double seconds = 0;  // of all of a step's calls
  };

  void start_worker();
  // Starts a worker if there is none. Returns the candidates.
  std::vector<KernelChoice> load(const cuda::ConvWorkload& workload);
  // The default is first.
  std::vector<Timing> time_candidates(const TuningTask& task);
  void reject(const cuda::ConvProblem& problem, const KernelChoice& choice,
              const WorkerReply& reply);
  bool is_rejected(cuda::ConvPass pass, const KernelChoice& choice) const;
  void choose(const TuningTask& task, const std::vector<Timing>& timings,
              TuningResult& result) const;

  Console& console_;
  std::optional<DType> precision_;
  TunerLimits limits_;
  TuningKey key_;
  std::optional<TuningWorker> worker_;
  std::set<std::pair<cuda::ConvPass, std::string>> rejected_;
  double seconds_left_ = 0;
};

}  // namespace simclr
