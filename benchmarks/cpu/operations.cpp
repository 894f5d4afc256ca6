// The CPU back end's convolutions and a transformer's operations, a layer at a time, and its loss.
// FLOP/s counts the arithmetic of a direct convolution, so Winograd's layers can pass the
// processor's peak.
//
//   build/benchmarks/cpu_operations [--benchmark_filter=REGEX] [THREADS]
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>

#include "app/nn/network.h"
#include "benchmarks/cpu/peak.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/element.h"
#include "kernels/dry_run_backend.h"
#include "kernels/memory.h"

namespace simclr {
namespace {

std::span<float> noise(Memory& memory, int64_t count) {
  const std::span<float> values = memory.array<float>(Use::kActivations, count);
  std::minstd_rand generator(count);
  std::uniform_real_distribution<float> uniform(-1, 1);
  const int64_t period = std::min<int64_t>(count, 1000003);
  for (int64_t i = 0; i < count; ++i)
    values[i] = i < period ? uniform(generator) : values[i - period];
  return values;
}

Tensor noise(Memory& memory, Shape shape) {
  const Tensor tensor = memory.tensor(Use::kActivations, shape);
  cpu::narrow(noise(memory, shape.elements()), tensor, 0);
  return tensor;
}

Tensor fp32_noise(Memory& memory, Shape shape) {
  return {noise(memory, shape.elements()).data(), DType::kF32, shape};
}

void report(benchmark::State& state, double flops, double result) {
  if (!std::isfinite(result) || result == 0)
    state.SkipWithError("the result is not a usable number");
  state.counters["FLOP"] = {flops, benchmark::Counter::kIsIterationInvariantRate};
}

void convolution(benchmark::State& state, const ConvShape& shape, std::string_view pass, DType type,
                 int threads) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(threads, type);
  Memory memory(*backend);
  const Tensor x = noise(memory, shape.input);
  const Tensor y = noise(memory, shape.output());
  const std::span<float> flat_weights = noise(memory, shape.weights().elements());
  const Tensor weights = noise(memory, shape.weights());
  const std::span<double> sums =
      memory.array<double>(Use::kActivations, 2 * std::max(shape.filters, shape.input.c));
  const std::span<uint8_t> mask =
      memory.array<uint8_t>(Use::kActivations, shape.input.elements() / 8);
  std::fill(mask.begin(), mask.end(), 0x55);
  const ReluBackward relu_backward{
      mask,
      {{noise(memory, shape.input), noise(memory, kStatisticsRows * shape.input.c)},
       sums.first(2 * shape.input.c)}};
  backend->prepare(ConvForward{shape});
  while (state.KeepRunning()) {
    if (pass == "forward")
      backend->run(ConvForward{shape, x, weights, y, sums.first(2 * shape.filters)});
    if (pass == "input") backend->run(ConvInputGradient{shape, y, weights, {}, relu_backward, x});
    if (pass == "weight") backend->run(ConvWeightGradient{shape, x, y, flat_weights});
  }
  report(state, 2.0 * shape.output().pixels() * shape.weights().elements(),
         pass == "weight" ? flat_weights[0] : sums[0]);
}

void loss(benchmark::State& state, int views, int threads) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(threads);
  Memory memory(*backend);
  const LossShape shape{views, 128, 0, views};
  const std::span<float> z = noise(memory, int64_t{views} * shape.width);
  const std::vector<float> bias(shape.width);
  const std::span<float> logsumexp = noise(memory, views);
  backend->run(
      L2Normalize{{z.data(), DType::kF32, {views, 1, 1, shape.width}}, bias, false, z, logsumexp});
  const std::span<float> dz = noise(memory, z.size());
  std::array<double, kLossTotals> totals{};
  const UpdateState unscaled;
  const float temperature = 0.2F;
  backend->prepare(ContrastiveForward{shape});
  while (state.KeepRunning()) {
    backend->run(ContrastiveForward{shape, {&temperature}, z, logsumexp, totals});
    backend->run(ContrastiveBackward{shape, {&temperature}, z, logsumexp, &unscaled, dz});
  }
  report(state, 6.0 * views * views * shape.width, totals[kLossSum] * dz[0]);
}

struct BlockOperation {
  const char* name;
  Op op;
  Tensor result;
};

// Those of a ViT-S block. Each backward operation follows the one whose results it needs.
std::vector<BlockOperation> block_operations(Memory& memory, int views, int tokens) {
  constexpr int kWidth = 384;
  constexpr int kHidden = 4 * kWidth;
  const AttentionShape heads{views, tokens, 6, kWidth / 6};
  const auto rows = [&](int width) { return noise(memory, {views, tokens, 1, width}); };
  const Tensor x = rows(kWidth);
  const Tensor y = rows(kWidth);
  const Tensor qkv = rows(3 * kWidth);
  const Tensor qkv_gradient = rows(3 * kWidth);
  const Tensor hidden = rows(kHidden);
  const Tensor gelu = rows(kHidden);
  const Tensor hidden_gradient = rows(kHidden);
  const Tensor stream = fp32_noise(memory, x.shape);
  const Tensor sum = fp32_noise(memory, x.shape);
  const Tensor up = noise(memory, {kHidden, 1, 1, kWidth});
  const Tensor down = up.reshaped({kWidth, 1, 1, kHidden});
  const std::span<float> bias = noise(memory, kHidden);
  const std::span<float> narrow = bias.first(kWidth);
  const std::span<float> gradient = noise(memory, up.shape.elements());
  const Tensor sums{gradient.data(), DType::kF32, up.shape};
  const std::span<float> log_sums = noise(memory, x.shape.pixels() * heads.heads);
  const auto statistics = memory.array<RowStatistics>(Use::kActivations, x.shape.pixels());
  return {{"norm/forward", LayerNorm{stream, narrow, narrow, 1e-6F, y, statistics}, y},
          {"norm/backward",
           LayerNormBackward{stream, narrow, statistics, x, stream, sum, gradient.first(kWidth),
                             gradient.last(kWidth)},
           sum},
          {"attention/forward", Attention{heads, qkv, y, log_sums}, y},
          {"attention/backward", AttentionBackward{heads, qkv, y, log_sums, x, qkv_gradient},
           qkv_gradient},
          {"fc1/forward", Linear{x, up, bias, hidden, gelu}, hidden},
          {"fc1/input", LinearInputGradient{.dy = hidden, .weights = up, .dx = y}, y},
          {"fc1/weight", LinearWeightGradient{x, hidden, gradient, bias}, sums},
          {"fc2/forward",
           Linear{.x = gelu, .weights = down, .bias = narrow, .residual = stream, .sum = sum}, sum},
          {"fc2/input", LinearInputGradient{x, down, hidden, gelu, hidden_gradient}, gelu},
          {"fc2/weight", LinearWeightGradient{gelu, x, gradient, narrow}, sums}};
}

void block_operation(benchmark::State& state, size_t index, int views, int tokens, DType type,
                     int threads) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(threads, type);
  Memory memory(*backend);
  const std::vector<BlockOperation> operations = block_operations(memory, views, tokens);
  for (const BlockOperation& operation : operations) backend->prepare(operation.op);
  if (index > 0) backend->run(operations[index - 1].op);
  const BlockOperation& timed = operations[index];
  while (state.KeepRunning()) backend->run(timed.op);
  float result = 0;
  cpu::widen(timed.result, 0, {&result, 1});
  const OpCost cost = op_cost(timed.op);
  report(state, cost.flops, result);
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(cost.bytes));
}

void add_transformer(int views, int tokens, DType type, int threads) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  Memory memory(*backend);
  const std::vector<BlockOperation> operations = block_operations(memory, 1, 1);
  for (size_t i = 0; i < operations.size(); ++i) {
    const std::string label =
        fmt::format("{}/vit_small/{}views/{}tokens/{}", type == DType::kF32 ? "fp32" : "bf16",
                    views, tokens, operations[i].name);
    benchmark::RegisterBenchmark(label.c_str(), block_operation, i, views, tokens, type, threads)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
}

// Each distinct convolution of the encoder, as a dry run of its forward pass shows them.
void add_network(std::string_view name, Stem stem, int views, int view_size, DType type,
                 int threads) {
  std::vector<ConvShape> shapes;
  DryRunBackend dry_run(DType::kF32, [&](const Op& op) {
    const auto* conv = std::get_if<ConvForward>(&op);
    if (conv != nullptr && std::ranges::find(shapes, conv->shape) == shapes.end())
      shapes.push_back(conv->shape);
  });
  Architecture architecture{.width = 64, .stem = stem, .head = {Head::kLinear}};
  architecture.set_name(name);
  Network network(architecture);
  Memory memory(dry_run);
  network.plan(memory, views, view_size, Mode::kTraining);
  LocalCollectives alone;
  network.encoder->forward({dry_run, alone, DeviceParameters(memory, network.store, true), views});
  for (const ConvShape& shape : shapes) {
    for (const std::string_view pass : {"forward", "input", "weight"}) {
      if (pass == "input" && shape.input.c == kViewChannels) continue;
      const std::string label =
          fmt::format("{}/{}/{}views/{}px/{}to{}/{}x{}s{}/{}",
                      type == DType::kF32 ? "fp32" : "bf16", name, views, shape.input.h,
                      shape.input.c, shape.filters, shape.size, shape.size, shape.stride, pass);
      benchmark::RegisterBenchmark(label.c_str(), convolution, shape, pass, type, threads)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace
}  // namespace simclr

int main(int count, char** arguments) {
  using namespace simclr;
  benchmark::Initialize(&count, arguments);
  const int threads = count > 1 ? std::max(std::atoi(arguments[1]), 1) : 1;
  cpu::add_peak_benchmark(threads);
  for (const DType type : {DType::kF32, DType::kBF16}) {
    add_network("resnet18", Stem::kCifar, 128, 32, type, threads);
    add_network("resnet50", Stem::kImageNet, 64, 96, type, threads);
    add_transformer(64, 37, type, threads);
    add_transformer(16, 197, type, threads);
  }
  for (const int views : {8192, 65536}) {
    benchmark::RegisterBenchmark(fmt::format("loss/{}", views).c_str(), loss, views, threads)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
