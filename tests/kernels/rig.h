// Moves doubles in and out of a back end, and compares them.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "tests/kernels/cases.h"
#include "tests/reference/reference.h"

namespace simclr::test {

using reference::Values;

// What fp32 arithmetic may lose in one operation, as a share of the result's root mean square.
inline constexpr double kArithmeticError = 1e-5;

inline constexpr DType kF32 = DType::kF32;

inline ::testing::Message describe_shape(Shape s) {
  return ::testing::Message() << s.n << "x" << s.h << "x" << s.w << "x" << s.c;
}

// The largest relative error of rounding to the type.
double rounding_error(DType type);

Values times(Values a, const Values& b);
Values plus(Values a, const Values& b);
Values scaled(Values values, double factor);
Values joined(Values a, const Values& b);
Values part(const Values& values, size_t first, size_t count);
double total(const Values& values);

// |got - want| <= rounding * |want| + slack, where the slack is arithmetic * rms(want). NaN fails.
::testing::AssertionResult close(const Values& got, const Values& want, DType stored,
                                 double arithmetic = kArithmeticError);
::testing::AssertionResult within(const Values& got, const Values& want, const Values& bounds);
// `got` against the channel sums of terms that may each have been rounded to `stored` first.
::testing::AssertionResult close_sums(const Values& got, const Values& terms, DType stored);

// A ReLU-backward epilogue with random contents, and what it should do to a gradient.
struct TestReluBackward {
  ReluBackward relu_backward;
  Values mask_values;           // 1 or 0
  std::vector<Values> centred;  // y - mean, for each norm
};

struct TestNorm {
  BnInput bn_input;
  Values y;
  Values statistics;
};

// Every buffer starts as NaN and has guard bands, which are checked when the test ends.
class Operation : public ::testing::TestWithParam<BackendUnderTest> {
 protected:
  void SetUp() override;
  void TearDown() override { release_buffers(); }

  // Checks their guard bands first. In the emulator, every live buffer slows each launch.
  void release_buffers();

  Backend& backend() { return *backend_; }
  DType type() const { return backend_->activation_type(); }

  // Normal deviates that the type holds exactly.
  Values random(size_t count, DType type, double mean = 0, double stddev = 1);
  double uniform(double low, double high);
  TestNorm random_norm(Shape shape);
  TestReluBackward random_relu_backward(Shape shape, int norms);

  Tensor output(Shape shape, DType type);
  Tensor input(Shape shape, DType type, const Values& values);
  Values read(const Tensor& tensor);

  template <class T>
  std::span<T> output(size_t count) {
    return {reinterpret_cast<T*>(guarded(count * sizeof(T))), count};
  }
  template <class T, class From>
  std::span<T> input(const std::vector<From>& values) {
    const std::vector<T> host(values.begin(), values.end());
    const std::span<T> span = output<T>(host.size());
    backend_->upload(std::as_writable_bytes(span), std::as_bytes(std::span(host)));
    return span;
  }
  template <class T>
  std::vector<T> fetch(std::span<T> span) {
    std::vector<T> host(span.size());
    backend_->download(std::as_writable_bytes(std::span(host)), std::as_bytes(span));
    return host;
  }
  template <class T>
  Values read(std::span<T> span) {
    const std::vector<T> host = fetch(span);
    return {host.begin(), host.end()};
  }

  void expect_sums(const GradientSums& sums, const Values& gradient, const Values& centred);
  // `dx` is what an operation stored after it took `unmasked` through the ReLU mask.
  void expect_masked(const Tensor& dx, const Values& unmasked,
                     const TestReluBackward& relu_backward);
  // Compares a back end's gradient with central differences of f at x, along random directions.
  void expect_slopes(const Values& gradient, DType stored, const Values& x,
                     const std::function<double(const Values&)>& f,
                     double arithmetic = kArithmeticError);

 private:
  std::byte* guarded(size_t bytes);

  std::unique_ptr<Backend> backend_;
  std::vector<std::pair<Buffer, size_t>> buffers_;
  std::mt19937_64 generator_{1};
};

}  // namespace simclr::test
