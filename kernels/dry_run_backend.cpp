#include "kernels/dry_run_backend.h"

namespace simclr {
namespace {

double bytes_of(const Tensor& tensor) { return tensor ? tensor.size_bytes() : 0; }
template <class T>
double bytes_of(std::span<T> span) {
  return span.size_bytes();
}
double bytes_of(const ReluBackward& relu_backward) {
  return bytes_of(relu_backward.mask) + bytes_of(relu_backward.main.input.y) +
         bytes_of(relu_backward.residual.input.y);
}

double flops_of(const ConvShape& shape) {
  return 2.0 * shape.output().pixels() * shape.weights().elements();
}
double flops_of(const LossShape& shape) { return 2.0 * shape.owned * shape.rows * shape.width; }

// A strided 1x1 filter reads only some of the pixels.
double bytes_read(const ConvShape& shape, const Tensor& x) {
  return shape.size > 1 ? bytes_of(x)
                        : bytes_of(x) * shape.output().pixels() / shape.input.pixels();
}

class DryRunBackend final : public Backend {
 public:
  DryRunBackend(DType type, OpCosts& tally) : type_(type), tally_(tally) {}

  std::string description() const override { return "tally"; }
  DType activation_type() const override { return type_; }

  Buffer allocate(size_t /*bytes*/) override {
    return {&nowhere_, [](std::byte*) {}};
  }
  Buffer allocate_pinned(size_t bytes) override { return allocate(bytes); }
  void upload(std::span<std::byte>, std::span<const std::byte>) override {}
  void download(std::span<std::byte>, std::span<const std::byte>) override {}
  void start_upload(std::span<std::byte>, std::span<const std::byte>) override {}
  void start_download(std::span<std::byte>, std::span<const std::byte>) override {}
  void copy(std::span<std::byte> to, std::span<const std::byte> from) override {
    add("copy", 0, to, from);
  }
  void zero(std::span<std::byte> bytes) override { add("zero", 0, bytes); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<FinishedEvent>(); }

  void prepare(const ConvShape&) override {}
  void prepare(const LossShape&) override {}
  void prepare_views(Shape, Shape) override {}

  void run(const Augment& op) override { add("augment", 0, op.images, op.views); }
  void run(const ConvForward& op) override {
    add("conv forward", flops_of(op.shape), op.weights, op.y).bytes += bytes_read(op.shape, op.x);
  }
  void run(const FoldedConv& op) override {
    add("folded conv", flops_of(op.shape), op.weights, op.residual, op.out).bytes +=
        bytes_read(op.shape, op.x);
  }
  void run(const ConvWeightGradient& op) override {
    add("conv weight gradient", flops_of(op.shape), op.dy, op.weight_gradient).bytes +=
        bytes_read(op.shape, op.x);
  }
  void run(const ConvInputGradient& op) override {
    add("conv input gradient", flops_of(op.shape), op.dy, op.weights, op.skip, op.relu_backward,
        op.dx);
  }
  void run(const NormFinalize& op) override { add("norm finalize", 0, op.sums, op.statistics); }
  void run(const NormRelu& op) override {
    add("norm and ReLU", 0, op.main.y, op.residual.y, op.out, op.mask);
  }
  void run(const NormBackward& op) override {
    add("norm backward", 0, op.gradient, op.input.y, op.dy);
  }
  void run(const MaxPool& op) override { add("pool", 0, op.input.y, op.out, op.taps); }
  void run(const MaxPoolBackward& op) override {
    add("pool backward", 0, op.out_gradient, op.taps, op.norm.input.y, op.gradient);
  }
  void run(const AveragePool& op) override { add("pool", 0, op.x, op.out); }
  void run(const AveragePoolBackward& op) override {
    add("pool backward", 0, op.out_gradient, op.relu_backward, op.dx);
  }
  void run(const L2Normalize& op) override { add("unit rows", 0, op.projection, op.z); }
  void run(const L2NormalizeBackward& op) override {
    add("unit rows", 0, op.z, op.dz, op.projection_gradient);
  }
  void run(const LossForward& op) override { add("loss", flops_of(op.shape), op.z); }
  void run(const LossBackward& op) override { add("loss", 2 * flops_of(op.shape), op.z, op.dz); }
  void run(const Convert& op) override { add("convert", 0, op.values, op.low_precision); }
  void run(const Accumulate& op) override { add("accumulate", 0, op.values, op.sums, op.sums); }
  void run(const Update& op) override {
    // Two passes over gradients and weights; then weights and moments are written back.
    add("update", 0, op.weights, op.low_precision).bytes +=
        2 * (bytes_of(op.gradients) + bytes_of(op.weights) + bytes_of(op.first_moments) +
             bytes_of(op.second_moments));
  }

 private:
  template <class... Arguments>
  OpCost& add(const char* name, double flops, const Arguments&... arguments) {
    OpCost& cost = tally_[name];
    ++cost.calls;
    cost.flops += flops;
    cost.bytes += (bytes_of(arguments) + ...);
    return cost;
  }

  DType type_;
  OpCosts& tally_;
  alignas(64) std::byte nowhere_{};
};

}  // namespace

std::unique_ptr<Backend> make_dry_run_backend(DType activation_type, OpCosts& tally) {
  return std::make_unique<DryRunBackend>(activation_type, tally);
}

}  // namespace simclr
