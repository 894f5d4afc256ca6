#include "kernels/cuda/conv/variants.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/cuda/conv/mma_variants.h"
#include "kernels/cuda/conv/patch_variants.h"
#include "kernels/cuda/conv/pointwise_variants.h"
#include "kernels/cuda/hopper/variants.h"
#include "kernels/cuda/linear/variants.h"

namespace simclr::cuda {
namespace {

using enum ConvPass;
using enum TileKind;

constexpr ConvVariant kVariants[] = {
    {"plain", kForward, supports_plain, plain_forward},
    {"plain", kInputGradient, supports_plain, plain_input_gradient},
    {"plain", kWeightGradient, supports_plain, plain_weight_gradient},
    {"stem", kForward, supports_stem, stem_forward},
    {"stem", kWeightGradient, supports_stem, stem_weight_gradient},
    {"window", kForward, supports_window, window_forward},
    tiled_variant<kForward, k128x128>(),
    tiled_variant<kForward, k256x64>(),
    tiled_variant<kForward, k128x64>(),
    tiled_variant<kInputGradient, k128x128>(),
    tiled_variant<kInputGradient, k256x64>(),
    tiled_variant<kInputGradient, k128x64>(),
    tiled_variant<kWeightGradient, k128x128>(),
    tiled_variant<kWeightGradient, k128x64>(),
    tiled_variant<kWeightGradient, k64x128>(),
    wgmma_gather_variant<kForward>(),
    wgmma_gather_variant<kInputGradient>(),
    wgmma_gather_variant<kLinear>(),
    wgmma_gather_variant<kLinearInputGradient>(),
    wgmma_gradient_variant<k256x128>(),
    wgmma_gradient_variant<k128x256>(),
    pointwise_variant<kForward>(),
    pointwise_variant<kInputGradient>(),
    patch_variant<kForward>(),
    patch_variant<kInputGradient>(),
    patch_variant<kWeightGradient>(),
    plain_linear_variant<kLinear>(),
    mma_linear_variant<kLinear, k128x128>(),
    mma_linear_variant<kLinear, k128x64>(),
    plain_linear_variant<kLinearInputGradient>(),
    mma_linear_variant<kLinearInputGradient, k128x128>(),
    mma_linear_variant<kLinearInputGradient, k128x64>(),
};

std::string_view default_id(const Target& target, const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  if (supports_plain(target, shape)) return "plain";
  if (const auto id = hopper_default(target, problem)) return *id;
  if (is_linear(problem.pass)) return tiled_id(default_linear_tile(target, problem));
  if (supports_stem(target, shape)) return "stem";
  // Only a stem widens so much, and the tiled kernel would pad each of its taps to a whole step.
  if (problem.pass == kForward && supports_window(target, shape) &&
      ((shape.input.c < kTileK && shape.filters > 2 * shape.input.c) ||
       shape.size * shape.size > kMostTaps)) {
    return "window";
  }
  if (problem.pass == kForward) return tiled_id(plan_forward(target, shape).tile);
  if (problem.pass == kInputGradient) return tiled_id(plan_input_gradient(target, shape).tile);
  return tiled_id(plan_weight_gradient(target, shape).tile);
}

}  // namespace

std::span<const ConvVariant> conv_variants() { return kVariants; }

const ConvVariant* find_variant(ConvPass pass, std::string_view id) {
  const auto* found = std::ranges::find_if(kVariants, [&](const ConvVariant& variant) {
    return variant.pass == pass && variant.id == id;
  });
  return found != std::end(kVariants) ? found : nullptr;
}

const ConvVariant& default_variant(const Target& target, const ConvProblem& problem) {
  if (!problem.exists()) throw std::invalid_argument("views have no gradient");
  const ConvVariant* variant = find_variant(problem.pass, default_id(target, problem));
  if (variant == nullptr) throw std::logic_error("a convolution has no default kernel");
  return *variant;
}

void ConvPlans::choose(ConvChoices choices) {
  for (const auto& [problem, choice] : choices) {
    const ConvVariant& variant = *choice.variant;
    if (!variant.takes(target_, problem) || choice.splits < 0 ||
        choice.splits > variant.plan(target_, problem.shape, 0).most_splits) {
      throw std::invalid_argument("the kernel " + std::string(variant.id) +
                                  " cannot run the convolution that it was chosen for");
    }
  }
  choices_ = std::move(choices);
  plans_.clear();
}

const ConvPlan& ConvPlans::at(const ConvProblem& problem) {
  if (const auto kept = plans_.find(problem); kept != plans_.end()) return kept->second;
  const auto chosen = choices_.find(problem);
  const ConvChoice choice =
      chosen != choices_.end() ? chosen->second : ConvChoice{&default_variant(target_, problem)};
  return plans_[problem] = choice.variant->plan(target_, problem.shape, choice.splits);
}

}  // namespace simclr::cuda
