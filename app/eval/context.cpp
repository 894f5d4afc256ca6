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

void multiply(Backend& backend, const Gemm& gemm) {
  backend.prepare(gemm);
  backend.run(gemm);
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
  multiply(*host_, {GemmLayout::kNT, matrix(x, width), matrix(y, width),
                    matrix(out, std::ssize(y) / width)});
}

void EvalContext::weighted_sums(std::span<const float> x, std::span<const float> factors, int width,
                                std::span<float> out) const {
  multiply(*host_, {GemmLayout::kTN, matrix(factors, std::ssize(out) / width), matrix(x, width),
                    matrix(out, width)});
}

void EvalContext::show_progress(std::string_view what, int64_t done, int64_t total) {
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
}

void EvalContext::advance(std::string_view what, int64_t done, int64_t total) {
  show_progress(what, done, total);
  if (check_stop) check_stop();
}

}  // namespace simclr
