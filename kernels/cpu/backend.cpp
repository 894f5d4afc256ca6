#include "kernels/cpu/backend.h"

#include <fmt/format.h>
#include <hwy/targets.h>

#include <stdexcept>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/operations.h"

namespace simclr {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : workers_(threads) {}

  std::string description() const override {
    const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    const int threads = workers_.threads();
    // Highway gives better instruction sets lower bits.
    return fmt::format("CPU ({}, {} thread{}), fp32", hwy::TargetName(targets & -targets), threads,
                       threads == 1 ? "" : "s");
  }
  DType activation_type() const override { return DType::kF32; }

  Buffer allocate(size_t bytes) override { return cpu::allocate_aligned(bytes); }
  Buffer allocate_pinned(size_t bytes) override { return allocate(bytes); }

  void copy(std::span<std::byte> to, std::span<const std::byte> from) override {
    std::copy(from.begin(), from.end(), to.begin());
  }
  void upload(std::span<std::byte> to, std::span<const std::byte> host) override { copy(to, host); }
  void download(std::span<std::byte> host, std::span<const std::byte> from) override {
    copy(host, from);
  }
  void start_upload(std::span<std::byte> to, std::span<const std::byte> pinned) override {
    copy(to, pinned);
  }
  void start_download(std::span<std::byte> pinned, std::span<const std::byte> from) override {
    copy(pinned, from);
  }
  void zero(std::span<std::byte> bytes) override {
    std::fill(bytes.begin(), bytes.end(), std::byte{});
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<FinishedEvent>(); }

  void prepare(const ConvShape& shape) override {
    if (find(shape) == nullptr) convs_.emplace_back(shape, cpu::make_conv(workers_, shape));
  }
  void prepare(const LossShape& shape) override { cpu::reserve_for_loss(workers_, shape); }
  void prepare_views(Shape images, Shape views) override {
    cpu::reserve_for_views(workers_, images, views);
  }

  void run(const ConvForward& op) override {
    prepared(op.shape).convolve(cpu::Direction::kForward, op.x.as<float>(), op.weights.as<float>(),
                                {.out = op.y, .moments = op.sums});
  }
  void run(const FoldedConv& op) override {
    prepared(op.shape).convolve(
        cpu::Direction::kForward, op.x.as<float>(), op.weights.as<float>(),
        {.out = op.out, .skip = op.residual, .bias = op.bias, .relu = op.relu});
  }
  void run(const ConvWeightGradient& op) override {
    prepared(op.shape).weight_gradient(op.x.as<float>(), op.dy.as<float>(), op.weight_gradient);
  }
  void run(const ConvInputGradient& op) override {
    prepared(op.shape).convolve(cpu::Direction::kBackward, op.dy.as<float>(),
                                op.weights.as<float>(),
                                {.out = op.dx, .skip = op.skip, .relu_backward = op.relu_backward});
  }
  void run(const Convert& op) override { copy(op.low_precision.bytes(), std::as_bytes(op.values)); }
  void run(const Augment& op) override { cpu::run(workers_, op); }
  void run(const NormFinalize& op) override { cpu::run(workers_, op); }
  void run(const NormRelu& op) override { cpu::run(workers_, op); }
  void run(const NormBackward& op) override { cpu::run(workers_, op); }
  void run(const MaxPool& op) override { cpu::run(workers_, op); }
  void run(const MaxPoolBackward& op) override { cpu::run(workers_, op); }
  void run(const AveragePool& op) override { cpu::run(workers_, op); }
  void run(const AveragePoolBackward& op) override { cpu::run(workers_, op); }
  void run(const L2Normalize& op) override { cpu::run(workers_, op); }
  void run(const L2NormalizeBackward& op) override { cpu::run(workers_, op); }
  void run(const LossForward& op) override { cpu::run(workers_, op); }
  void run(const LossBackward& op) override { cpu::run(workers_, op); }
  void run(const Accumulate& op) override { cpu::run(workers_, op); }
  void run(const Update& op) override { cpu::run(workers_, op); }

 private:
  cpu::ConvAlgorithm* find(const ConvShape& shape) const {
    for (const auto& [known, algorithm] : convs_) {
      if (known == shape) return algorithm.get();
    }
    return nullptr;
  }

  cpu::ConvAlgorithm& prepared(const ConvShape& shape) const {
    cpu::ConvAlgorithm* algorithm = find(shape);
    if (algorithm == nullptr) throw std::logic_error("a convolution ran before it was prepared");
    return *algorithm;
  }

  cpu::Workers workers_;
  std::vector<std::pair<ConvShape, std::unique_ptr<cpu::ConvAlgorithm>>> convs_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<CpuBackend>(threads);
}

}  // namespace simclr
