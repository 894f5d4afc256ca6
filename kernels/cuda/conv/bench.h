// Checks and times the variants on one convolution of a job, at its full size.
//
// The batch repeats a few random images, so that another back end can compute the whole result from
// one period: each image's output is that of its place in the period, and a sum over the batch is a
// multiple of the period's. The period is an odd prime, so that no tile's offset maps onto it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/conv/workload.h"
#include "kernels/cuda/cuda_backend.h"

namespace simclr::cuda {

// Every variant that supports the problem, with split counts around its own estimate. The default
// comes first.
std::vector<ConvChoice> candidates_for(const Target& target, const ConvProblem& problem);

// The methods throw std::runtime_error if the GPU faults, and never return if a kernel hangs.
class ConvBench {
 public:
  // Calls `on_progress` whenever a kernel or a part of a comparison has finished.
  ConvBench(CudaBackend& gpu, Backend& trusted, const ConvWorkload& workload, size_t l2_bytes,
            std::function<void()> on_progress);
  ~ConvBench();

  // The first value that differs from the trusted one by more than rounding explains. NaN differs.
  std::optional<std::string> first_error(const ConvChoice& choice);

  // The median of several launches, each of which finds none of its operands in the L2 cache.
  double seconds(const ConvChoice& choice);

 private:
  class Operands;

  void select(const ConvChoice& choice);

  CudaBackend& gpu_;
  ConvProblem problem_;
  std::function<void()> on_progress_;
  std::vector<std::vector<double>> expected_;  // of each output; one period of those per image
  std::unique_ptr<Operands> operands_;
  size_t eviction_bytes_;
  Buffer eviction_;
};

}  // namespace simclr::cuda
