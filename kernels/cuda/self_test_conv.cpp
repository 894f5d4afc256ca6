// The self-test of the convolutions.
#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test.h"

namespace simclr::cuda {
namespace {

constexpr int kLargeMapSide = 9;

// For the variants that take none of the other shapes, whose 3x3 filters are all on small maps.
ConvShape large_map(int images) { return {{images, kLargeMapSide, 17, 56}, 56, 3, 1}; }

void try_pass(Trial& trial, const ConvProblem& problem, bool also_folded) {
  const ConvShape& shape = problem.shape;
  Backend& backend = trial.backend();
  backend.prepare(ConvForward{shape});
  const Tensor x = trial.random_tensor(shape.input);
  const Tensor weights = trial.random_tensor(shape.weights());
  const Tensor dy = trial.random_tensor(shape.output());
  if (problem.pass == ConvPass::kWeightGradient) {
    return backend.run(ConvWeightGradient{
        shape, x, dy, trial.output<float>("weight gradient", shape.weights().elements())});
  }
  if (problem.pass == ConvPass::kInputGradient) {
    const Tensor skip = shape.stride == 1 ? x : trial.random_tensor(halved(shape.input));
    return backend.run(ConvInputGradient{shape, dy, weights, skip,
                                         trial.random_relu_backward(shape.input),
                                         trial.output("input gradient", shape.input)});
  }
  backend.run(ConvForward{shape, x, weights, trial.output("y", shape.output()),
                          trial.output<double>("sums", 2 * shape.filters)});
  if (!also_folded) return;
  const std::span<float> wide = trial.output<float>("y in fp32", shape.output().elements());
  backend.run(ConvForward{shape, x, weights, {wide.data(), DType::kF32, shape.output()}});
  backend.run(FoldedConv{shape, x, weights, trial.random_floats(shape.filters), dy, true,
                         trial.output("folded output", shape.output())});
}

void try_convolution(Trial& trial, const ConvShape& shape) {
  for (const ConvPass pass : kConvPasses) {
    const ConvProblem problem{pass, shape};
    if (problem.exists()) try_pass(trial, problem, shape.size == 1);
  }
}

// A variant may have a kernel for each mode of its epilogue. These run on 1x1 filters and large
// maps.
void try_every_epilogue(Trial& trial, const ConvProblem& problem) {
  if (is_linear(problem.pass)) return try_linear(trial, problem);
  const ConvShape& shape = problem.shape;
  const bool has_modes =
      shape.size == 1 || (shape.input.h >= kLargeMapSide && shape.input.c > kTileK);
  try_pass(trial, problem, has_modes);
  if (problem.pass != ConvPass::kInputGradient || !has_modes || shape.stride != 1) return;
  const Tensor dy = trial.random_tensor(shape.output());
  const Tensor weights = trial.random_tensor(shape.weights());
  for (const auto& [has_norm, has_skip] : {std::pair{true, false}, {true, true}, {false, false}}) {
    if (has_skip && shape.size != 1) continue;
    ConvInputGradient op{shape, dy, weights};
    if (has_skip) op.skip = trial.random_tensor(shape.input);
    if (has_norm) {
      op.relu_backward = {
          trial.input(trial.random_bytes(shape.input.elements() / 8)),
          {trial.random_norm(shape.input), trial.output<double>("sums", 2 * shape.input.c)}};
    }
    op.dx = trial.output("input gradient", shape.input);
    trial.backend().run(op);
  }
}

void try_variant(Trial& trial, const ConvVariant& variant, const ConvProblem& problem) {
  auto* gpu = dynamic_cast<CudaBackend*>(&trial.backend());
  if (gpu == nullptr) return try_every_epilogue(trial, problem);
  const ConvChoices before = gpu->conv_plans().choices();
  gpu->conv_plans().choose({{problem, {&variant}}});
  try_every_epilogue(trial, problem);
  gpu->conv_plans().choose(before);
}

std::vector<std::pair<const char*, ConvShape>> convolutions(int scale) {
  return {{"7x7 stem", {{2 * scale, 19, 35, kViewChannels}, 72, 7, 2}},
          {"3x3 stem", {{2 * scale, 9, 7, kViewChannels}, 16, 3, 1}},
          {"many-channel stem", {{2 * scale, 11, 9, 8}, 16, 7, 2}},
          {"short-K", {{131 * scale, 1, 1, 40}, 72, 1, 1}},
          {"wide", {{135 * scale, 1, 1, 200}, 200, 1, 1}},
          {"narrow", {{29 * scale, 3, 3, 24}, 24, 3, 1}},
          {"strided 3x3", {{2 * scale, 7, 6, 16}, 24, 3, 2}},
          {"strided 1x1", {{2 * scale, 5, 4, 16}, 24, 1, 2}},
          {"tiny-map", {{125 * scale, 1, 3, 8}, 8, 3, 1}}};
}

}  // namespace

std::vector<Check> convolution_checks(int multiprocessors) {
  std::vector<Check> checks;
  for (const auto& convolution : convolutions(multiprocessors)) {
    checks.push_back({std::string(convolution.first) + " convolution",
                      [=](Trial& trial) { try_convolution(trial, convolution.second); }});
  }
  return checks;
}

// The first has a whole tile of channels and a second one, and work for both consumers of a block.
std::vector<Check> hopper_convolution_checks(int multiprocessors) {
  const int scale = multiprocessors;
  const std::pair<const char*, ConvShape> shapes[] = {
      {"1x1", {{130 * scale, 1, 1, 136}, 136, 1, 1}},
      {"strided 3x3", {{9 * scale, 7, 6, 64}, 72, 3, 2}},
      {"large-map", {{scale, kLargeMapSide, 7, 64}, 64, 3, 1}}};
  std::vector<Check> checks;
  for (const auto& named : shapes) {
    checks.push_back({std::string(named.first) + " convolution on Hopper", [=](Trial& trial) {
                        for (const ConvPass pass : kConvPasses)
                          try_every_epilogue(trial, {pass, named.second});
                      }});
  }
  return checks;
}

std::vector<Check> variant_checks(const ConvVariant& variant, const Target& target) {
  std::vector<Check> checks;
  const auto add = [&](const std::string& name, const ConvShape& shape) {
    const ConvProblem problem{variant.pass, shape};
    if (!variant.takes(target, problem)) return;
    checks.push_back({name + " convolution with the " + std::string(pass_name(variant.pass)) +
                          " kernel " + std::string(variant.id),
                      [&variant, problem](Trial& trial) { try_variant(trial, variant, problem); }});
  };
  for (const auto& [name, shape] : convolutions(target.multiprocessors)) add(name, shape);
  if (checks.empty()) add("large-map", large_map(target.multiprocessors));
  return checks;
}

}  // namespace simclr::cuda
