#include "tests/kernels/rig.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace simclr::test {
namespace {

// AddressSanitizer sees stray reads as well, provided that no band hides them.
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kGuardBytes = 0;
#else
constexpr size_t kGuardBytes = 1024;
#endif
constexpr std::byte kPoison{0xFF};  // NaN in every floating-point type

// A 16-bit IEEE-style format with this many fraction bits: 7 is bf16, 10 is fp16.
struct HalfFormat {
  int fraction_bits;

  int bias() const { return (1 << (14 - fraction_bits)) - 1; }

  double decode(uint16_t bits) const {
    const int exponent = (bits & 0x7FFF) >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    if (exponent == 2 * bias() + 1) return NAN;
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    const double size = std::ldexp(significand, std::max(exponent, 1) - bias() - fraction_bits);
    return (bits & 0x8000) != 0 ? -size : size;
  }

  uint16_t encode(double value) const {
    if (std::isnan(value)) return 0x7FFF;
    const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + bias(), 1);
    const auto significand =
        std::lrint(std::ldexp(std::abs(value), bias() + fraction_bits - exponent));
    return (value < 0 ? 0x8000 : 0) | (((exponent - 1) << fraction_bits) + significand);
  }
};

HalfFormat half_format(DType type) { return {type == DType::kBF16 ? 7 : 10}; }

double rounded(double value, DType type) {
  if (type == DType::kF32) return static_cast<float>(value);
  return half_format(type).decode(half_format(type).encode(value));
}

double length(const Values& values) { return std::sqrt(total(times(values, values))); }

}  // namespace

double rounding_error(DType type) {
  return std::ldexp(1.0, type == DType::kF32 ? -24 : -1 - half_format(type).fraction_bits);
}

Values times(Values a, const Values& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] *= b.at(i);
  return a;
}

Values plus(Values a, const Values& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += b.at(i);
  return a;
}

Values scaled(Values values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

Values joined(Values a, const Values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Values part(const Values& values, size_t first, size_t count) {
  return {values.data() + first, values.data() + first + count};
}

double total(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

::testing::AssertionResult within(const Values& got, const Values& want, const Values& bounds) {
  if (got.size() != want.size() || want.empty()) {
    return ::testing::AssertionFailure() << got.size() << " values, expected " << want.size();
  }
  for (size_t i = 0; i < want.size(); ++i) {
    if (std::abs(got[i] - want[i]) <= bounds[i]) continue;
    return ::testing::AssertionFailure()
           << "value " << i << " of " << want.size() << " is " << got[i] << ", expected " << want[i]
           << " +- " << bounds[i];
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult close(const Values& got, const Values& want, DType stored,
                                 double arithmetic) {
  Values bounds(want.size(), arithmetic * length(want) / std::sqrt(want.size()));
  for (size_t i = 0; i < want.size(); ++i) bounds[i] += rounding_error(stored) * std::abs(want[i]);
  return within(got, want, bounds);
}

// The terms' errors are independent, so they add as squares; 4 is seven standard deviations.
::testing::AssertionResult close_sums(const Values& got, const Values& terms, DType stored) {
  const int channels = got.size();
  const double floor = kArithmeticError * length(terms) / std::sqrt(channels);
  Values bounds = reference::channel_sums(times(terms, terms), channels);
  for (double& bound : bounds) {
    bound = (4 * rounding_error(stored) + kArithmeticError) * std::sqrt(bound) + floor;
  }
  return within(got, reference::channel_sums(terms, channels), bounds);
}

void Operation::SetUp() {
  std::string why_not;
  backend_ = GetParam().make(why_not);
  if (!backend_) GTEST_SKIP() << why_not;
}

void Operation::release_buffers() {
  const std::vector<std::byte> intact(kGuardBytes, kPoison);
  for (const auto& [buffer, bytes] : buffers_) {
    if (intact.empty()) break;
    EXPECT_TRUE(fetch(std::span(buffer.get(), kGuardBytes)) == intact) << "write before a buffer";
    EXPECT_TRUE(fetch(std::span(buffer.get() + kGuardBytes + bytes, kGuardBytes)) == intact)
        << "write past a buffer of " << bytes << " bytes";
  }
  buffers_.clear();
}

std::byte* Operation::guarded(size_t bytes) {
  const std::vector<std::byte> poison(bytes + 2 * kGuardBytes, kPoison);
  std::byte* start = buffers_.emplace_back(backend_->allocate(poison.size()), bytes).first.get();
  backend_->upload({start, poison.size()}, poison);
  return start + kGuardBytes;
}

Values Operation::random(size_t count, DType type, double mean, double stddev) {
  std::normal_distribution<double> normal(mean, stddev);
  Values values(count);
  for (double& value : values) value = rounded(normal(generator_), type);
  return values;
}

double Operation::uniform(double low, double high) {
  return std::uniform_real_distribution<double>(low, high)(generator_);
}

TestNorm Operation::random_norm(Shape shape) {
  const Values y = random(shape.elements(), type(), 0.5, 2);
  const Values gamma = random(shape.c, DType::kF32, 0.5, 1);
  const std::span<float> statistics =
      input<float>(reference::norm_statistics(y, gamma, random(shape.c, DType::kF32)));
  return {{input(shape, type(), y), statistics}, y, read(statistics)};
}

TestReluBackward Operation::random_relu_backward(Shape shape, int norms) {
  TestReluBackward test{.mask_values = Values(shape.elements(), 1)};
  if (norms == 0) return test;
  std::vector<uint8_t> mask(shape.elements() / 8);
  for (uint8_t& bits : mask) bits = generator_();
  for (size_t i = 0; i < test.mask_values.size(); ++i)
    test.mask_values[i] = mask[i / 8] >> (i % 8) & 1;
  test.relu_backward.mask = input<uint8_t>(mask);
  for (int i = 0; i < norms; ++i) {
    const TestNorm norm = random_norm(shape);
    GradientSums& sums = i == 0 ? test.relu_backward.main : test.relu_backward.residual;
    sums = {norm.bn_input, output<double>(2 * shape.c)};
    test.centred.push_back(reference::centred(norm.y, norm.statistics));
  }
  return test;
}

Tensor Operation::output(Shape shape, DType type) {
  return {guarded(shape.elements() * size_of(type)), type, shape};
}

Tensor Operation::input(Shape shape, DType type, const Values& values) {
  if (type == DType::kF32) return {input<float>(values).data(), type, shape};
  if (type == DType::kU8) return {input<uint8_t>(values).data(), type, shape};
  if (type == DType::kU16) return {input<uint16_t>(values).data(), type, shape};
  std::vector<uint16_t> bits(values.size());
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = half_format(type).encode(values[i]);
  return {input<uint16_t>(bits).data(), type, shape};
}

Values Operation::read(const Tensor& tensor) {
  const size_t count = tensor.shape.elements();
  if (tensor.type == DType::kF32) return read(std::span(tensor.as<float>(), count));
  Values values = read(std::span(tensor.as<uint16_t>(), count));
  for (double& value : values) value = half_format(tensor.type).decode(value);
  return values;
}

void Operation::expect_sums(const GradientSums& sums, const Values& gradient,
                            const Values& centred) {
  const size_t channels = sums.sums.size() / 2;
  const Values got = read(sums.sums);
  EXPECT_TRUE(close_sums(part(got, 0, channels), gradient, type()));
  EXPECT_TRUE(close_sums(part(got, channels, channels), times(gradient, centred), type()));
}

void Operation::expect_masked(const Tensor& dx, const Values& unmasked,
                              const TestReluBackward& relu_backward) {
  const Values gradient = times(unmasked, relu_backward.mask_values);
  EXPECT_TRUE(close(read(dx), gradient, type()));
  for (size_t i = 0; i < relu_backward.centred.size(); ++i) {
    expect_sums(i == 0 ? relu_backward.relu_backward.main : relu_backward.relu_backward.residual,
                gradient, relu_backward.centred[i]);
  }
}

void Operation::expect_slopes(const Values& gradient, DType stored, const Values& x,
                              const std::function<double(const Values&)>& f, double arithmetic) {
  constexpr double kStep = 1e-7;
  const double noise = 1e-14 * std::max(std::abs(f(x)), 1.0) / kStep;
  for (int trial = 0; trial < 2; ++trial) {
    const Values direction = random(x.size(), DType::kF32);
    const double rise =
        f(plus(x, scaled(direction, kStep))) - f(plus(x, scaled(direction, -kStep)));
    const Values terms = times(gradient, direction);
    const double bound = 4 * (rounding_error(stored) + arithmetic) * length(terms) + noise;
    EXPECT_TRUE(within({total(terms)}, {rise / (2 * kStep)}, {bound})) << "finite differences";
  }
}

INSTANTIATE_TEST_SUITE_P(On, Operation, ::testing::ValuesIn(backends_under_test()),
                         [](const auto& info) { return info.param.name; });

}  // namespace simclr::test
