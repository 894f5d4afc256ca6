// The table that `trainer tune` writes: which kernel each convolution of a job gets on one kind of
// GPU. docs/tuning.md describes its text.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "kernels/cuda/conv/problem.h"

namespace simclr {

// The GPU and the activation type that a table is for.
struct TuningKey {
  // The name is left out: the same chip is sold under several, and runs the same kernels.
  bool matches(const TuningKey& other) const {
    return capability == other.capability && multiprocessors == other.multiprocessors &&
           type == other.type;
  }
  // As in "NVIDIA T4 (sm_75, 40 multiprocessors) in fp16".
  std::string describe() const;

  auto fields() { return std::tie(gpu, capability, multiprocessors, type); }

  std::string gpu;
  int capability = 0;  // 75 for sm_75
  int multiprocessors = 0;
  DType type = DType::kBF16;
};

struct KernelChoice {
  // As in "mma_128x64 with 12 splits".
  std::string describe() const;

  auto fields() { return std::tie(kernel, splits); }
  auto operator<=>(const KernelChoice&) const = default;

  std::string kernel;  // the id of a cuda::ConvVariant
  int splits = 0;
};

using TuningRows = std::map<cuda::ConvProblem, KernelChoice>;

struct TuningTable {
  // Throws InputError, which starts with `origin` and names the line.
  static TuningTable parse(std::string_view text, const std::string& origin);
  // Throws InputError.
  static TuningTable read(const std::string& path);

  // With a comment on the row of each problem in `notes`.
  std::string to_text(const std::map<cuda::ConvProblem, std::string>& notes = {}) const;

  TuningKey key;
  TuningRows rows;
  bool was_edited = false;  // its checksum was not that of its content
};

// Whether a file that starts like this was a table, even if it is damaged further on.
bool starts_like_tuning_table(std::string_view head);

// As in "forward of 256x24x24x64 with 256 1x1 filters at stride 1".
std::string describe_problem(const cuda::ConvProblem& problem);

}  // namespace simclr
