#include "kernels/cuda/self_test.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <stdexcept>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/wire.h"
#include "kernels/math/bfloat.h"
#include "kernels/update_chunks.h"

namespace simclr::cuda {
namespace {

std::span<double> random_sums(Trial& trial, int channels) {
  std::vector<double> sums;
  for (const float value : trial.random(2 * channels)) sums.push_back(value + 2);
  return trial.input(sums);
}

NormFinalize random_finalize(Trial& trial, int channels) {
  const NormFinalize op{random_sums(trial, channels),
                        10,
                        trial.random_floats(channels),
                        trial.random_floats(channels),
                        trial.random_floats(channels),
                        trial.random_floats(channels),
                        trial.output<float>("statistics", kStatisticsRows * channels)};
  trial.compare("running mean", op.running_mean);
  trial.compare("running variance", op.running_variance);
  return op;
}

void try_norm(Trial& trial, Shape shape) {
  Backend& backend = trial.backend();
  backend.run(random_finalize(trial, shape.c));
  const BnInput main = trial.random_norm(shape);
  const size_t mask_bytes = shape.elements() / 8;
  for (const BnInput& residual : {BnInput{}, trial.random_norm(shape)}) {
    backend.run(NormRelu{main, residual, trial.output("out", shape),
                         trial.output<uint8_t>("mask", mask_bytes)});
  }
  // These statistics are not exact, so the mask may differ near zero and is not compared.
  const NormFinalize first = random_finalize(trial, shape.c);
  const NormFinalize second = random_finalize(trial, shape.c);
  backend.run(NormRelu{{main.y, first.statistics},
                       {trial.random_tensor(shape), second.statistics},
                       trial.output("out after finalizing", shape),
                       trial.input(std::vector<uint8_t>(mask_bytes)),
                       first,
                       second});
  backend.run(NormBackward{trial.random_tensor(shape), main, random_sums(trial, shape.c), 10, 0.5,
                           trial.output("dy", shape),
                           trial.output<float>("gamma gradient", shape.c),
                           trial.output<float>("beta gradient", shape.c)});
}

// Values are drawn from a few, so that the matrices of the input gradient are exact in every type.
void try_fused_norm(Trial& trial, const ConvShape& shape, bool has_shortcut) {
  constexpr double kCount = 8;
  const Shape out = shape.output();
  const auto random_input = [&](const ConvShape& own) {
    std::vector<float> weights = trial.random(own.weights().elements());
    for (float& weight : weights) weight = std::round(weight);
    std::vector<float> statistics = trial.random(kStatisticsRows * out.c);
    std::fill_n(&statistics[kInvStd * out.c], out.c, 1.0F);
    for (float& scale : std::span(statistics).subspan(kScale * out.c, out.c))
      scale = std::copysign(std::abs(scale) < 0.5F ? 0.5F : 1.0F, scale);
    return FusedBnInput{own, trial.random_tensor(own.input), trial.tensor(own.weights(), weights),
                        trial.input(statistics)};
  };
  const FusedBnInput input = random_input(shape);
  const size_t weights = shape.weights().elements();
  const FusedMoments moments{trial.output<double>("means", shape.input.c + out.c),
                             trial.output<float>("comoments", weights)};
  trial.run(FusedNormSums{input, moments, trial.output<double>("sums", 2 * out.c)});
  trial.run(FusedNormRelu{
      input, has_shortcut ? random_input({{out.n, out.h, out.w, 64}, out.c}) : FusedBnInput{},
      has_shortcut ? BnInput{} : trial.random_norm(out), trial.output("out", out),
      trial.output<uint8_t>("mask", out.elements() / 8)});

  std::vector<double> sums;
  for (const float value : trial.random(2 * out.c)) sums.push_back(std::round(value));
  const FusedGradientSums gradient_sums{input, trial.random_floats(weights), trial.input(sums)};
  trial.compare("gradient sums", gradient_sums.sums);
  trial.run(gradient_sums);
  const FusedNormBackward backward{trial.random_tensor(out),
                                   input,
                                   moments,
                                   trial.input(sums),
                                   kCount,
                                   0.5,
                                   trial.random_floats(weights),
                                   trial.output<float>("gamma gradient", out.c),
                                   trial.output<float>("beta gradient", out.c),
                                   trial.random_relu_backward(input.read_pixels()),
                                   trial.output("input gradient", input.read_pixels())};
  trial.compare("weight gradient", backward.weight_gradient);
  trial.run(backward);
}

void try_pools(Trial& trial, Shape shape) {
  Backend& backend = trial.backend();
  const BnInput input = trial.random_norm(shape);
  const Shape pooled = max_pooled(shape);
  const MaxPool pool{
      input, trial.output("maxima", pooled), trial.output<uint8_t>("taps", pooled.elements()),
      trial.output("winners", pooled), trial.output<uint8_t>("mask", pooled.elements() / 8)};
  backend.run(pool);
  const Shape means{shape.n, 1, 1, shape.c};
  backend.run(AveragePool{input.y, trial.output("means", means)});
  backend.run(AveragePoolBackward{trial.random_tensor(means), trial.random_relu_backward(shape),
                                  trial.output("gradient of the means", shape)});
}

// The norm's constants are few and small, so that every type holds dy exactly.
void try_stem_backward(Trial& trial, const ConvShape& shape) {
  const Shape out = shape.output();
  const Shape pooled = max_pooled(out);
  std::vector<float> statistics = trial.random(kStatisticsRows * out.c);
  for (float& value : statistics) value = std::round(value);
  std::vector<double> sums;
  for (const float value : trial.random(2 * out.c)) sums.push_back(2 * std::round(value));
  const Tensor y = trial.random_tensor(out);
  const NormBackward norm{trial.random_tensor(pooled),
                          {y, trial.input(statistics)},
                          trial.input(sums),
                          2,
                          0.5,
                          y,
                          trial.output<float>("gamma gradient", out.c),
                          trial.output<float>("beta gradient", out.c)};
  const StemBackward op{shape, trial.random_tensor(shape.input), norm,
                        trial.input(trial.random_bytes(pooled.elements(), kNoTap + 1)),
                        trial.output<float>("weight gradient", shape.weights().elements())};
  trial.run(op);
}

void try_loss(Trial& trial, int rows, int width, bool has_labels, bool positives_in_denominator) {
  Backend& backend = trial.backend();
  const Shape shape{rows, 1, 1, width};
  const LossShape loss{rows, width, 0, rows};
  backend.prepare(ContrastiveForward{loss});
  // Classes are small, so that a row's best positive and best negative are never within rounding.
  std::vector<int32_t> labels(rows / 2);
  for (int i = 0; i < rows / 2; ++i) labels[i] = i % 5 == 0 ? -1 : i % (rows / 6);
  const ContrastiveRule rule{trial.input(std::vector{0.1F}).data(),
                             trial.input(labels).first(has_labels ? labels.size() : 0),
                             positives_in_denominator};
  const L2Normalize normalize{{trial.random_floats(shape.elements()).data(), DType::kF32, shape},
                              trial.random_floats(width),
                              true,
                              trial.output<float>("z", shape.elements()),
                              trial.output<float>("inverse norms", rows)};
  backend.run(normalize);
  const ContrastiveForward forward{loss,
                                   rule,
                                   normalize.z,
                                   trial.output<float>("logsumexp", rows),
                                   trial.output<double>("totals", kLossTotals),
                                   trial.output<float>("positive counts", rows)};
  backend.run(forward);
  backend.run(ContrastiveBackward{
      loss, rule, normalize.z, forward.logsumexp, trial.input(std::vector<UpdateState>(1)).data(),
      trial.output<float>("dz", shape.elements()), forward.positive_counts});
  backend.run(L2NormalizeBackward{
      normalize.z, normalize.inverse_norms, trial.random_floats(shape.elements()), true,
      trial.output("projection gradient", shape), trial.output<float>("bias gradient", width)});
}

void try_classifier(Trial& trial, int rows) {
  constexpr int kClasses = 37;
  Backend& backend = trial.backend();
  const Shape shape{rows, 1, 1, 40};
  const BiasAdd logits{{trial.random_floats(shape.elements()).data(), DType::kF32, shape},
                       trial.random_floats(shape.c),
                       trial.output<float>("logits", shape.elements())};
  backend.run(logits);
  std::vector<int32_t> labels(rows);
  for (int i = 0; i < rows; ++i) labels[i] = i % (kClasses + 1) - 1;
  backend.run(CrossEntropy{logits.out, kClasses, trial.input(labels), 0.25F,
                           trial.input(std::vector<UpdateState>(1)).data(),
                           trial.output<float>("gradient", shape.elements()),
                           trial.output<double>("totals", kLossTotals)});
  backend.run(BiasAddBackward{logits.out, trial.output("projection gradient", shape),
                              trial.output<float>("bias gradient", shape.c)});
}

void try_gemm(Trial& trial, int rows) {
  const Shape x{rows, 1, 1, 24};
  const Shape w{40, 1, 1, x.c};
  const Shape y{rows, 1, 1, w.n};
  const Tensor dw{trial.output<float>("TN product", w.elements()).data(), DType::kF32, w};
  for (const Gemm& op :
       {Gemm{GemmLayout::kNT, trial.random_tensor(x), trial.random_tensor(w),
             trial.output("NT product", y)},
        Gemm{GemmLayout::kNN, trial.random_tensor(y), trial.random_tensor(w),
             trial.output("NN product", x)},
        Gemm{GemmLayout::kTN, trial.random_tensor(y), trial.random_tensor(x), dw}}) {
    trial.run(op);
  }
}

void try_copy(Trial& trial) {
  const std::span<std::byte> to = std::as_writable_bytes(trial.output<float>("copy", 1001));
  trial.backend().run(Copy{to, std::as_bytes(trial.random_floats(1001))});
  trial.backend().run(Zero{to.subspan(12, 2004)});
}

void try_update(Trial& trial, OptimizerKind optimizer) {
  constexpr int kBiases = 24;
  constexpr int kCount = kBiases + kUpdateChunkElements + 8;
  Backend& backend = trial.backend();
  std::vector<UpdateChunk> chunks;
  append_update_chunks(chunks, 0, kBiases, false);
  append_update_chunks(chunks, kBiases, kCount - kBiases, true);
  const std::span<float> gradients = trial.random_floats(kCount);
  backend.run(Accumulate{trial.random_floats(kCount), gradients});
  trial.compare("accumulated gradients", gradients);
  Update op{.rule = {.optimizer = optimizer, .clip_norm = 64},
            .chunks = trial.input(chunks),
            .norms = trial.input(std::vector<ChunkNorms>(chunks.size())),
            .scalars = trial.input(std::vector{UpdateScalars{0.5F, 0.125F}}).data(),
            .state = trial.input(std::vector<UpdateState>(1)).data(),
            .gradients = gradients,
            .weights = trial.random_floats(kCount),
            .first_moments = trial.random_floats(kCount)};
  if (has_second_moment(optimizer)) op.second_moments = trial.input(std::vector(kCount, 0.25F));
  const Tensor low_precision = trial.output("low-precision weights", {1, 1, 1, kCount});
  if (low_precision.type != DType::kF32) op.low_precision = low_precision;
  backend.run(op);
  if (!op.low_precision) backend.run(Convert{op.weights, low_precision});
  backend.run(Convert{op.first_moments, trial.output("first moments", low_precision.shape)});
  trial.compare("weights", op.weights);
}

// These two kernels are no operations of a back end, so the trusted side rounds on the host.
void try_wire(Trial& trial) {
  std::vector<float> values = trial.random(4104);
  for (float& value : values) value /= 3;  // or bf16 would hold them exactly
  const auto* gpu = dynamic_cast<const CudaBackend*>(&trial.backend());
  if (gpu == nullptr) {
    for (float& value : values) value = from_bf16(to_bf16(value));
  }
  const std::span<float> gradients = trial.input(values);
  trial.compare("gradients", gradients);
  if (gpu == nullptr) return;
  const std::span<uint16_t> wire = trial.input(std::vector<uint16_t>(values.size()));
  start_rounding(gpu->stream(), gradients, wire);
  start_widening(gpu->stream(), wire, gradients);
}

std::vector<Check> portable_checks(int scale) {
  std::vector<Check> checks = convolution_checks(scale);
  checks.push_back({"batch norm", [=](Trial& trial) { try_norm(trial, {4 * scale, 7, 5, 72}); }});
  checks.push_back({"narrow fused batch norm", [=](Trial& trial) {
                      try_fused_norm(trial, {{11 * scale, 7, 5, 24}, 40, 1, 2}, false);
                    }});
  checks.push_back({"wide fused batch norm", [=](Trial& trial) {
                      try_fused_norm(trial, {{67 * scale, 1, 1, 72}, 80}, true);
                    }});
  checks.push_back({"pooling", [=](Trial& trial) { try_pools(trial, {4 * scale, 7, 6, 24}); }});
  checks.push_back({"stem's backward pass", [=](Trial& trial) {
                      try_stem_backward(trial, {{3 * scale, 19, 35, kViewChannels}, 72, 7, 2});
                    }});
  checks.push_back({"many-channel stem's backward pass", [=](Trial& trial) {
                      try_stem_backward(trial, {{3 * scale, 9, 7, 8}, 16, 7, 2});
                    }});
  std::ranges::move(augmentation_checks(scale), std::back_inserter(checks));
  std::ranges::move(attention_checks(scale), std::back_inserter(checks));
  const int rows = 66 + 8 * scale;
  checks.push_back({"loss", [=](Trial& trial) { try_loss(trial, rows, 128, false, true); }});
  checks.push_back({"SupCon loss", [=](Trial& trial) { try_loss(trial, rows, 136, true, true); }});
  checks.push_back({"DCL loss", [=](Trial& trial) { try_loss(trial, rows, 32, false, false); }});
  std::ranges::move(loss_checks(scale), std::back_inserter(checks));
  checks.push_back({"classifier", [=](Trial& trial) { try_classifier(trial, rows); }});
  checks.push_back({"matrix product", [=](Trial& trial) { try_gemm(trial, rows); }});
  std::ranges::move(token_checks(scale), std::back_inserter(checks));
  checks.push_back({"copy", try_copy});
  for (const OptimizerKind optimizer :
       {OptimizerKind::kAdamW, OptimizerKind::kAdam, OptimizerKind::kLars, OptimizerKind::kSgd}) {
    checks.push_back({"optimizer", [=](Trial& trial) { try_update(trial, optimizer); }});
  }
  checks.push_back({"bf16 wire", try_wire});
  return checks;
}

void run_without_wgmma(const Check& check, Trial& trial) {
  auto* gpu = dynamic_cast<CudaBackend*>(&trial.backend());
  if (gpu == nullptr) return check.run(trial);
  const Target whole = gpu->target();
  Target portable = whole;
  portable.has_wgmma = false;
  gpu->set_target(portable);
  try {
    check.run(trial);
  } catch (...) {
    gpu->set_target(whole);
    throw;
  }
  gpu->set_target(whole);
}

}  // namespace

std::vector<Check> self_test_checks(const Target& target) {
  const int scale = target.multiprocessors;
  std::vector<Check> checks = portable_checks(scale);
  if (!target.has_wgmma || target.type == DType::kF32) return checks;
  for (Check& check : checks) check.run = std::bind_front(run_without_wgmma, check);
  std::ranges::move(hopper_convolution_checks(scale), std::back_inserter(checks));
  checks.push_back({"fused batch norm on Hopper", [=](Trial& trial) {
                      try_fused_norm(trial, {{11 * scale, 5, 7, 64}, 136, 1, 2}, true);
                      try_fused_norm(trial, {{67 * scale, 1, 1, 8}, 72}, false);
                    }});
  checks.push_back(hopper_linear_check(scale));
  return checks;
}

void run_check(const Check& check, Backend& tested, Backend& trusted, const std::string& cure) {
  Trial on_tested(tested);
  Trial on_trusted(trusted);
  std::optional<std::string> fault;
  check.run(on_trusted);
  try {
    check.run(on_tested);
    fault = on_tested.difference_from(on_trusted);
  } catch (const std::runtime_error& error) {
    fault = error.what();
  }
  if (!fault) return;
  throw std::runtime_error("the " + check.name + " failed its self-test on " +
                           tested.description() + ": " + *fault + "; " + cure);
}

}  // namespace simclr::cuda
