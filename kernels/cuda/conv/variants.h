// The named convolution kernels. The operation tests, the self-test and the tuner loop over them.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string_view>

#include "kernels/cuda/conv/problem.h"
#include "kernels/cuda/target.h"
#include "kernels/ops/linear.h"

namespace simclr::cuda {

// What a FoldedConv does beyond a ConvForward; nothing, without a bias.
struct Folding {
  const float* bias = nullptr;
  const void* residual = nullptr;
  bool relu = false;
};

// A variant's grid for one shape, and the function that launches it.
struct ConvPlan {
  size_t scratch_bytes = 0;  // the most that a launch asks of the queue
  // Into how many parts the sum along K is cut, and the most that the kernel can take for this
  // shape. Both are 0 for a kernel that has no such choice.
  int splits = 0;
  int most_splits = 0;

  // Only the one for the variant's pass is set. It takes every operation of the planned shape,
  // whichever of the optional arguments are present.
  std::function<void(Queue&, const ConvForward&, const Folding&)> forward;
  std::function<void(Queue&, const ConvInputGradient&)> input_gradient;
  std::function<void(Queue&, const ConvWeightGradient&)> weight_gradient;
  std::function<void(Queue&, const Linear&)> linear;
  std::function<void(Queue&, const LinearInputGradient&)> linear_input_gradient;
  // Set beside `weight_gradient` if the kernel can sum a linear layer's bias gradient on the way.
  std::function<void(Queue&, const ConvWeightGradient&, std::span<float>)> with_bias_gradient;
};

struct ConvVariant {
  // One word, unique within the pass. Tuning tables and checkpoints hold it, so it never changes.
  std::string_view id;
  ConvPass pass;
  bool (*supports)(const Target& target, const ConvShape& shape);
  // Of a supported shape. `splits` is 0 for the variant's own estimate, or at most `most_splits`.
  ConvPlan (*plan)(const Target& target, const ConvShape& shape, int splits);

  bool takes(const Target& target, const ConvProblem& problem) const {
    return problem.pass == pass && problem.exists() && supports(target, problem.shape);
  }
};

std::span<const ConvVariant> conv_variants();

// Null if this build has none of that name.
const ConvVariant* find_variant(ConvPass pass, std::string_view id);

// The one that runs where no table says otherwise.
const ConvVariant& default_variant(const Target& target, const ConvProblem& problem);

struct ConvChoice {
  const ConvVariant* variant = nullptr;
  int splits = 0;  // as ConvVariant::plan takes them

  bool operator==(const ConvChoice&) const = default;
};
using ConvChoices = std::map<ConvProblem, ConvChoice>;

// The plan of each problem, made when it is first asked for and then kept.
class ConvPlans {
 public:
  explicit ConvPlans(const Target& target) : target_(target) {}

  // Replaces all earlier choices; other problems get their default. Throws std::invalid_argument
  // if a variant cannot run as it is chosen.
  void choose(ConvChoices choices);
  const ConvChoices& choices() const { return choices_; }

  // Valid until the next choose().
  const ConvPlan& at(const ConvProblem& problem);

 private:
  Target target_;
  ConvChoices choices_;
  std::map<ConvProblem, ConvPlan> plans_;
};

}  // namespace simclr::cuda
