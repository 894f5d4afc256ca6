#include "app/eval/context.h"

#include <fmt/format.h>

#include "app/runtime/thread_plan.h"
#include "kernels/cpu/backend.h"

namespace simclr {
namespace {

// Operations only read their inputs.
Tensor matrix(std::span<const float> values, int64_t width) {
  return {const_cast<float*>(values.data()),
          DType::kF32,
          {static_cast<int>(std::ssize(values) / width), 1, 1, static_cast<int>(width)}};
}

}  // namespace

EvalContext::EvalContext(const World& world, Console& console, Device& device,
                         const DeviceOptions& hardware)
    : world(world),
      console(console),
      device(device),
      host_(make_cpu_backend(hardware.threads > 0 ? hardware.threads
                                                  : plan_threads(world).threads)) {}

void EvalContext::dot_products(std::span<const float> x, std::span<const float> y, int width,
                               std::span<float> out) const {
  const Tensor weights = matrix(y, width);
  const ConvShape shape{matrix(x, width).shape, weights.shape.n};
  host_->prepare(ConvForward{shape});
  host_->run(ConvForward{shape, matrix(x, width), weights, matrix(out, shape.filters)});
}

void EvalContext::weighted_sums(std::span<const float> x, std::span<const float> factors, int width,
                                std::span<float> out) const {
  const ConvShape shape{matrix(x, width).shape, matrix(out, width).shape.n};
  host_->prepare(ConvForward{shape});
  host_->run(ConvWeightGradient{shape, matrix(x, width), matrix(factors, shape.filters), out});
}

void EvalContext::advance(std::string_view what, int64_t done, int64_t total) {
  constexpr double kSecondsBetweenLines = 30;
  if (since_shown_.seconds() >= (console.is_terminal() ? 0.1 : kSecondsBetweenLines)) {
    const std::string line = fmt::format("{} {}/{}", what, done, total);
    if (console.is_terminal()) {
      console.progress(line);
    } else {
      console.say(line);
    }
    since_shown_ = {};
  }
  if (check_stop) check_stop();
}

}  // namespace simclr
