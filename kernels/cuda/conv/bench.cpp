#include "kernels/cuda/conv/bench.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/cuda/trial.h"
#include "kernels/widen.h"

namespace simclr::cuda {
namespace {

// In images. Tiny maps get a longer one, so that a sum over it has enough different terms.
int period_of(const ConvShape& shape) {
  constexpr int kFewestPixels = 256;
  const Shape out = shape.output();
  for (const int prime : {7, 17, 67}) {
    if (int64_t{prime} * out.h * out.w >= kFewestPixels) return std::min(prime, out.n);
  }
  return std::min(257, out.n);
}

struct Output {
  const char* name;
  std::optional<DType> type;  // nothing for double
  std::span<std::byte> bytes;
  bool is_per_image;  // or else a sum over the batch

  size_t element_bytes() const { return type ? size_of(*type) : sizeof(double); }

  double value(std::span<const std::byte> host, size_t index) const {
    const auto load = [&](auto stored) {
      std::memcpy(&stored, &host[index * sizeof stored], sizeof stored);
      return stored;
    };
    if (!type) return load(double{});
    return *type == DType::kF32 ? load(float{}) : widen(load(uint16_t{}), *type);
  }
};

// `want` repeats until the end of `output`.
std::optional<std::string> compare(Backend& backend, const Output& output,
                                   const std::vector<double>& want,
                                   const std::function<void()>& on_progress) {
  constexpr size_t kDownloadBytes = 16 << 20;
  const Tolerance tolerance(output.type.value_or(DType::kF32), want);
  const size_t period_bytes = want.size() * output.element_bytes();
  const size_t chunk_bytes = std::max<size_t>(1, kDownloadBytes / period_bytes) * period_bytes;
  std::vector<std::byte> chunk;
  std::vector<std::byte> passed;  // one period; the others nearly always have the same bits
  for (size_t start = 0; start < output.bytes.size(); start += chunk_bytes) {
    chunk.resize(std::min(chunk_bytes, output.bytes.size() - start));
    backend.download(chunk, output.bytes.subspan(start, chunk.size()));
    on_progress();
    for (size_t at = 0; at < chunk.size(); at += period_bytes) {
      const auto period = std::span(chunk).subspan(at, std::min(period_bytes, chunk.size() - at));
      if (!passed.empty() && std::memcmp(period.data(), passed.data(), period.size()) == 0)
        continue;
      for (size_t i = 0; i < period.size() / output.element_bytes(); ++i) {
        const double got = output.value(period, i);
        if (tolerance.allows(got, want[i])) continue;
        return describe_difference(output.name, (start + at) / output.element_bytes() + i, got,
                                   want[i]);
      }
      if (passed.empty()) passed.assign(period.begin(), period.end());
    }
  }
  return std::nullopt;
}

}  // namespace

// A workload's operation on its first `images` images. Every back end gets the same values.
class ConvBench::Operands {
 public:
  Operands(Backend& backend, const ConvWorkload& workload, int images)
      : backend_(backend),
        trial_(backend),
        period_(period_of(workload.problem.shape)),
        images_(images) {
    ConvShape shape = workload.problem.shape;
    shape.input.n = images;
    if (workload.problem.pass == ConvPass::kForward) {
      const DType type = workload.has_fp32_output ? DType::kF32 : backend.activation_type();
      op_ = ConvForward{shape, input(shape.input), trial_.random_tensor(shape.weights()),
                        output("y", shape.output(), type),
                        workload.has_sums ? sums("sums", shape.filters) : std::span<double>()};
    } else if (workload.problem.pass == ConvPass::kInputGradient) {
      op_ = input_gradient(workload, shape);
    } else if (workload.problem.pass == ConvPass::kLinear) {
      op_ = linear(workload, shape);
    } else if (workload.problem.pass == ConvPass::kLinearInputGradient) {
      op_ = linear_input_gradient(workload, shape);
    } else {
      const Tensor dw = output("weight gradient", shape.weights(), DType::kF32, false);
      op_ = ConvWeightGradient{shape,
                               input(shape.input),
                               input(shape.output()),
                               {dw.as<float>(), dw.size_bytes() / sizeof(float)}};
    }
  }

  const Op& op() const { return op_; }
  const std::vector<Output>& outputs() const { return outputs_; }

  std::vector<std::vector<double>> results() const {
    backend_.prepare(op_);
    backend_.run(op_);
    std::vector<std::vector<double>> all;
    for (const Output& output : outputs_) {
      std::vector<std::byte> host(output.bytes.size());
      backend_.download(host, output.bytes);
      std::vector<double>& values = all.emplace_back(host.size() / output.element_bytes());
      for (size_t i = 0; i < values.size(); ++i) values[i] = output.value(host, i);
    }
    return all;
  }

 private:
  ConvInputGradient input_gradient(const ConvWorkload& workload, const ConvShape& shape) {
    const Shape in = shape.input;
    ConvInputGradient op{.shape = shape,
                         .dy = input(shape.output()),
                         .weights = trial_.random_tensor(shape.weights()),
                         .dx = output("input gradient", in, backend_.activation_type())};
    if (workload.has_skip) op.skip = input(workload.skip_is_halved ? halved(in) : in);
    if (workload.norms == 0) return op;
    const std::span<std::byte> mask =
        repeated(std::as_bytes(trial_.input(trial_.random_bytes(one_period(in).elements() / 8))));
    op.relu_backward.mask = {reinterpret_cast<const uint8_t*>(mask.data()), mask.size()};
    const auto norm = [&](const char* name) {
      return GradientSums{{input(in), trial_.random_floats(size_t{kStatisticsRows} * in.c)},
                          sums(name, in.c)};
    };
    op.relu_backward.main = norm("main sums");
    if (workload.norms == 2) op.relu_backward.residual = norm("residual sums");
    return op;
  }

  // Each row is a view of its own. A sum has both of its scales, which move few bytes.
  Linear linear(const ConvWorkload& workload, const ConvShape& shape) {
    const Shape out = shape.output();
    Linear op{input(shape.input), trial_.random_tensor(shape.weights()),
              trial_.random_floats(out.c)};
    if (workload.has_y) op.y = output("y", out, backend_.activation_type());
    if (workload.has_gelu) op.gelu = output("GELU", out, backend_.activation_type());
    if (!workload.has_residual) return op;
    op.residual = {float_input(one_period(out).elements()).data(), DType::kF32, out};
    op.scales = {trial_.random_floats(out.c), float_input(period_)};
    op.sum = output("sum", out, DType::kF32);
    return op;
  }

  LinearInputGradient linear_input_gradient(const ConvWorkload& workload, const ConvShape& shape) {
    LinearInputGradient op{.dy = input(shape.output()),
                           .weights = trial_.random_tensor(shape.weights()),
                           .dx = output("input gradient", shape.input, backend_.activation_type())};
    if (!workload.has_gelu) return op;
    op.gelu_input = input(shape.input);
    op.gelu_output = output("GELU", shape.input, backend_.activation_type());
    return op;
  }

  Shape one_period(Shape shape) const { return {period_, shape.h, shape.w, shape.c}; }

  std::span<std::byte> allocate(size_t bytes) {
    return {buffers_.emplace_back(backend_.allocate(bytes)).get(), bytes};
  }

  std::span<std::byte> repeated(std::span<const std::byte> period) {
    const std::span<std::byte> all = allocate(period.size() / period_ * images_);
    for (size_t filled = 0; filled < all.size();) {
      const std::span<const std::byte> from = filled == 0 ? period : all.first(filled);
      const size_t count = std::min(from.size(), all.size() - filled);
      backend_.run(Copy{all.subspan(filled, count), from.first(count)});
      filled += count;
    }
    return all;
  }

  Tensor input(Shape shape) {
    const Tensor period = trial_.random_tensor(one_period(shape));
    return {repeated(period.bytes()).data(), period.type, shape};
  }

  std::span<float> float_input(size_t count_of_period) {
    const std::span<std::byte> all = repeated(std::as_bytes(trial_.random_floats(count_of_period)));
    return {reinterpret_cast<float*>(all.data()), all.size() / sizeof(float)};
  }

  Tensor output(const char* name, Shape shape, DType type, bool is_per_image = true) {
    outputs_.push_back({name, type, allocate(shape.elements() * size_of(type)), is_per_image});
    return {outputs_.back().bytes.data(), type, shape};
  }

  std::span<double> sums(const char* name, int channels) {
    const size_t count = size_t{2} * channels;
    outputs_.push_back({name, std::nullopt, allocate(count * sizeof(double)), false});
    return {reinterpret_cast<double*>(outputs_.back().bytes.data()), count};
  }

  Backend& backend_;
  Trial trial_;
  int period_;
  int images_;
  std::vector<Buffer> buffers_;
  std::vector<Output> outputs_;
  Op op_;
};

std::vector<ConvChoice> candidates_for(const Target& target, const ConvProblem& problem) {
  // The memory plan of a run leaves room for this much scratch.
  constexpr size_t kModestScratchBytes = 64 << 20;
  std::vector<ConvChoice> candidates;
  const auto add = [&](const ConvVariant& variant) {
    const ConvPlan estimate = variant.plan(target, problem.shape, 0);
    candidates.push_back({&variant, estimate.splits});
    if (estimate.most_splits == 0) return;
    for (const double factor : {0.5, 0.75, 1.5, 2.0}) {
      const ConvChoice choice{&variant, std::clamp(static_cast<int>(factor * estimate.splits), 1,
                                                   estimate.most_splits)};
      const size_t scratch = variant.plan(target, problem.shape, choice.splits).scratch_bytes;
      if (scratch <= std::max(estimate.scratch_bytes, kModestScratchBytes) &&
          std::ranges::find(candidates, choice) == candidates.end()) {
        candidates.push_back(choice);
      }
    }
  };
  const ConvVariant& first = default_variant(target, problem);
  add(first);
  for (const ConvVariant& variant : conv_variants()) {
    if (&variant != &first && variant.takes(target, problem)) add(variant);
  }
  return candidates;
}

ConvBench::ConvBench(CudaBackend& gpu, Backend& trusted, const ConvWorkload& workload,
                     size_t l2_bytes, std::function<void()> on_progress)
    : gpu_(gpu),
      problem_(workload.problem),
      on_progress_(std::move(on_progress)),
      eviction_bytes_(2 * l2_bytes),
      eviction_(gpu.allocate(eviction_bytes_)) {
  const int images = problem_.shape.input.n;
  const int period = period_of(problem_.shape);
  const int periods = images / period;
  const int rest = images % period;
  operands_ = std::make_unique<Operands>(gpu, workload, images);
  expected_ = Operands(trusted, workload, period).results();
  const auto of_rest =
      rest == 0 ? decltype(expected_)() : Operands(trusted, workload, rest).results();
  for (size_t index = 0; index < expected_.size(); ++index) {
    if (operands_->outputs()[index].is_per_image) continue;
    for (size_t i = 0; i < expected_[index].size(); ++i)
      expected_[index][i] = periods * expected_[index][i] + (rest == 0 ? 0 : of_rest[index][i]);
  }
  gpu.wait_for_queue();
}

ConvBench::~ConvBench() = default;

void ConvBench::select(const ConvChoice& choice) { gpu_.conv_plans().choose({{problem_, choice}}); }

std::optional<std::string> ConvBench::first_error(const ConvChoice& choice) {
  select(choice);
  // What the last variant left, also in scratch memory, must not pass for this one's result.
  const auto fill_with_nan = [&](std::span<std::byte> bytes) {
    if (bytes.empty()) return;
    check(cudaMemsetAsync(bytes.data(), 0xFF, bytes.size(), gpu_.stream()), "filling memory");
  };
  fill_with_nan(gpu_.scratch(gpu_.conv_plans().at(problem_).scratch_bytes));
  for (const Output& output : operands_->outputs()) fill_with_nan(output.bytes);
  gpu_.run(operands_->op());
  for (size_t index = 0; index < expected_.size(); ++index) {
    if (auto error = compare(gpu_, operands_->outputs()[index], expected_[index], on_progress_))
      return error;
  }
  return std::nullopt;
}

double ConvBench::seconds(const ConvChoice& choice) {
  constexpr int kLaunchesAtOnce = 3;
  constexpr size_t kMostLaunches = 21;
  constexpr auto kEnough = std::chrono::milliseconds(20);
  select(choice);
  std::array<std::unique_ptr<Event>, 2 * kLaunchesAtOnce> events;
  for (auto& event : events) event = gpu_.make_event();
  std::vector<double> times;
  const auto start = std::chrono::steady_clock::now();
  do {
    for (int i = 0; i < kLaunchesAtOnce; ++i) {
      // This evicts the operands, and keeps the GPU busy while the host queues the launch.
      gpu_.run(Zero{{eviction_.get(), eviction_bytes_}});
      events[2 * i]->record();
      gpu_.run(operands_->op());
      events[2 * i + 1]->record();
    }
    for (int i = 0; i < kLaunchesAtOnce; ++i) {
      while (!events[2 * i + 1]->done()) continue;
      on_progress_();
      times.push_back(events[2 * i + 1]->seconds_since(*events[2 * i]));
    }
  } while (times.size() < kMostLaunches && std::chrono::steady_clock::now() - start < kEnough);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace simclr::cuda
