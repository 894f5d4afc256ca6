// One back end's half of a comparison: it makes up inputs and collects outputs. Two trials that are
// asked the same things hold the same inputs.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace simclr::cuda {

// How far a stored value may be from the trusted one. NaN is always too far.
class Tolerance {
 public:
  // `trusted` is the whole output, or a fair sample of it.
  Tolerance(DType stored, const std::vector<double>& trusted);

  bool allows(double got, double want) const {
    return std::abs(got - want) <= rounding_ * std::abs(want) + slack_;
  }

 private:
  double rounding_;
  double slack_;
};

// As in "y[3] is 1.5 instead of 2.5".
std::string describe_difference(const char* name, size_t index, double got, double want);

class Trial {
 public:
  explicit Trial(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }
  void run(const Op& op) const {
    backend_.prepare(op);
    backend_.run(op);
  }

  // Multiples of 1/8 in [-1, 1]. Every type holds them, and short sums of their products, exactly,
  // so two back ends agree even on which side of zero a value lies.
  std::vector<float> random(size_t count);
  std::vector<uint8_t> random_bytes(size_t count, int bound = 256);

  template <class T>
  std::span<T> input(const std::vector<T>& values) {
    return {reinterpret_cast<T*>(upload(std::as_bytes(std::span(values)))), values.size()};
  }
  std::span<float> random_floats(size_t count) { return input(random(count)); }
  // Of the activation type.
  Tensor tensor(Shape shape, const std::vector<float>& values);
  Tensor random_tensor(Shape shape) { return tensor(shape, random(shape.elements())); }
  BnInput random_norm(Shape shape);
  // With two norms, whose sums are outputs.
  ReluBackward random_relu_backward(Shape shape);

  // These start as NaN, or with all bits set, and are compared.
  Tensor output(const char* name, Shape shape);
  template <class T>
  std::span<T> output(const char* name, size_t count) {
    const std::span<T> span(reinterpret_cast<T*>(blank(count * sizeof(T))), count);
    compare(name, span);
    return span;
  }

  void compare(const char* name, std::span<float> values);
  void compare(const char* name, std::span<double> values);
  void compare(const char* name, std::span<uint8_t> values);

  // The first output that differs from `trusted`'s by more than rounding explains. NaN differs.
  std::optional<std::string> difference_from(const Trial& trusted) const;

 private:
  enum class Format : uint8_t { kDouble, kFloat, kBf16, kHalf, kByte };

  struct Output {
    const char* name;
    Format format;
    std::span<const std::byte> bytes;
  };

  Format activation_format() const;
  std::byte* upload(std::span<const std::byte> bytes);
  std::byte* blank(size_t bytes);
  std::vector<double> read(const Output& output) const;
  uint32_t random_below(uint32_t bound);

  Backend& backend_;
  uint64_t state_ = 1;
  std::vector<Buffer> buffers_;
  std::vector<Output> outputs_;
};

}  // namespace simclr::cuda
