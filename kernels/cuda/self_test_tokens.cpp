// The self-test of a transformer's linear layers, and of the operations before and after its
// blocks.
#include "kernels/cuda/self_test.h"

namespace simclr::cuda {
namespace {

Tensor random_fp32(Trial& trial, Shape shape) {
  return {trial.random_floats(shape.elements()).data(), DType::kF32, shape};
}

Tensor fp32_output(Trial& trial, const char* name, Shape shape) {
  return {trial.output<float>(name, shape.elements()).data(), DType::kF32, shape};
}

BranchScales random_scales(Trial& trial, Shape tokens) {
  return {trial.random_floats(tokens.c), trial.random_floats(tokens.n)};
}

// Both products have the same sizes, and so the same default tile.
void try_products(Trial& trial, int rows, int depth) {
  constexpr int kColumns = 72;
  try_linear(trial, {ConvPass::kLinear, {{rows, 1, 1, depth}, kColumns}});
  try_linear(trial, {ConvPass::kLinearInputGradient, {{rows, 1, 1, kColumns}, depth}});
}

void try_branch_gradients(Trial& trial, Shape tokens) {
  const Shape x{tokens.n, tokens.h, 1, 8};
  trial.run(BranchBackward{random_fp32(trial, tokens), random_scales(trial, tokens),
                           trial.random_tensor(tokens), trial.output("dy", tokens),
                           trial.output<float>("layer scale gradient", tokens.c)});
  trial.run(LinearWeightGradient{trial.random_tensor(x), trial.random_tensor(tokens),
                                 trial.output<float>("weight gradient", tokens.c * x.c),
                                 trial.output<float>("bias gradient", tokens.c)});
}

void try_embedding(Trial& trial, int views) {
  constexpr int kWidth = 24;
  constexpr int kPrefix = 3;
  const Shape patches{views, 4, 1, kWidth};
  const Shape tokens{views, kPrefix + patches.h, 1, kWidth};
  trial.run(Patchify{trial.random_tensor({views, 6, 6, kViewChannels}), kViewChannels, 3,
                     trial.output("patches", {views, patches.h, 1, 40})});
  trial.run(
      EmbedTokens{trial.random_tensor(patches),
                  {trial.random_floats(kWidth), trial.random_floats((kPrefix - 1) * kWidth),
                   trial.random_floats(kPrefix * kWidth), trial.random_floats(patches.h * kWidth)},
                  fp32_output(trial, "tokens", tokens)});
  trial.run(
      EmbedTokensBackward{random_fp32(trial, tokens),
                          trial.output("patch gradient", patches),
                          {trial.output<float>("class token gradient", kWidth),
                           trial.output<float>("register gradient", (kPrefix - 1) * kWidth),
                           trial.output<float>("prefix position gradient", kPrefix * kWidth),
                           trial.output<float>("patch position gradient", patches.h * kWidth)}});
  trial.run(ResizeAxis{random_fp32(trial, patches), trial.random_floats(tokens.h * patches.h),
                       fp32_output(trial, "resized positions", tokens)});
}

void try_token_pooling(Trial& trial, Shape tokens) {
  const Shape pooled{tokens.n, 1, 1, tokens.c};
  const TokenRange range{1, tokens.h - 2};
  trial.run(PoolTokens{trial.random_tensor(tokens), range, trial.output("means", pooled)});
  trial.run(
      PoolTokensBackward{trial.random_tensor(pooled), range, trial.output("gradient", tokens)});
  trial.run(
      PoolTokens{random_fp32(trial, tokens), range, fp32_output(trial, "fp32 means", pooled)});
  trial.run(PoolTokensBackward{random_fp32(trial, pooled), range,
                               fp32_output(trial, "fp32 gradient", tokens)});
}

void try_drop_path(Trial& trial, int views) {
  std::vector<AugmentParams> params(views);
  for (int view = 0; view < views; ++view) params[view].key = view * uint64_t{0x100000001};
  const std::vector rates{0.0F, 0.25F, 0.5F};
  trial.run(DropPathScales{trial.input(params), trial.input(rates),
                           trial.output<float>("scales", rates.size() * views)});
}

}  // namespace

void try_linear(Trial& trial, const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  // Views of several tokens, if the rows divide.
  const auto rows = static_cast<int>(shape.input.pixels());
  const int tokens = rows % 5 == 0 ? 5 : 1;
  const Shape in{rows / tokens, tokens, 1, shape.input.c};
  const Shape out{in.n, in.h, 1, shape.filters};
  const Tensor weights = trial.random_tensor(shape.weights());
  if (problem.pass == ConvPass::kLinearInputGradient) {
    const Tensor dy = trial.random_tensor(out);
    trial.run(LinearInputGradient{dy, weights, {}, {}, trial.output("input gradient", in)});
    trial.run(LinearInputGradient{dy, weights, trial.random_tensor(in), trial.output("GELU", in),
                                  trial.output("gradient before the GELU", in)});
    return;
  }
  const Tensor x = trial.random_tensor(in);
  const std::span<float> bias = trial.random_floats(out.c);
  trial.run(Linear{x, weights, bias, trial.output("y", out), trial.output("GELU", out)});
  trial.run(Linear{.x = x,
                   .weights = weights,
                   .bias = bias,
                   .residual = random_fp32(trial, out),
                   .scales = random_scales(trial, out),
                   .sum = fp32_output(trial, "sum", out)});
}

Check hopper_linear_check(int multiprocessors) {
  const Shape tokens{130 * multiprocessors, 1, 1, 136};
  return {
      "linear layer on Hopper", [=](Trial& trial) {
        for (const ConvPass pass : {ConvPass::kLinear, ConvPass::kLinearInputGradient})
          try_linear(trial, {pass, {tokens, tokens.c}});
        const Tensor x = trial.random_tensor(tokens);
        trial.run(Linear{x, trial.random_tensor({tokens.c, 1, 1, tokens.c}),
                         trial.random_floats(tokens.c), trial.output("y alone", tokens)});
        trial.run(LinearWeightGradient{x, trial.random_tensor(tokens),
                                       trial.output<float>("weight gradient", tokens.c * tokens.c),
                                       trial.output<float>("bias gradient", tokens.c)});
      }};
}

std::vector<Check> token_checks(int multiprocessors) {
  const int scale = multiprocessors;
  return {{"short-K linear layer", [=](Trial& trial) { try_products(trial, 35 * scale, 40); }},
          {"wide linear layer", [=](Trial& trial) { try_products(trial, 130 * scale, 136); }},
          {"residual branch's backward pass",
           [=](Trial& trial) {
             try_branch_gradients(trial, {9 * scale, 13, 1, 72});
           }},
          {"token embedding", [=](Trial& trial) { try_embedding(trial, 37 + scale); }},
          {"token pooling",
           [=](Trial& trial) {
             try_token_pooling(trial, {4 * scale, 7, 1, 72});
           }},
          {"drop path", [=](Trial& trial) { try_drop_path(trial, 257 + scale); }}};
}

}  // namespace simclr::cuda
