// The emulated GPU's rounding, on cases that can be worked out by hand.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/trial.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/tensor_core.h"

namespace cuda_on_cpu {
namespace {

using ::testing::ElementsAre;

constexpr int kT4 = 75;
constexpr int kA100 = 80;
constexpr int kL40s = 89;
constexpr int kH100 = 90;

struct Term {
  float a;
  float b;
  int repeats = 1;
};

// `start` plus the products, in one instruction: k8 on a T4, and k16 elsewhere.
float dot(int capability, float start, const std::vector<Term>& terms,
          Format format = Format::kHalf) {
  constexpr int kRow = 11;
  constexpr int kColumn = 5;
  MatrixProduct product{};
  product.sums[kRow][kColumn] = start;
  int k = 0;
  for (const Term& term : terms) {
    for (int i = 0; i < term.repeats; ++i, ++k) {
      product.a[k / 2][kRow] |= uint32_t{narrow(format, term.a)} << k % 2 * 16;
      product.b[k / 2][kColumn] |= uint32_t{narrow(format, term.b)} << k % 2 * 16;
    }
  }
  settings().capability = capability;
  run_tensor_core(format, capability == kT4 ? 8 : 16, product);
  reset();
  return product.sums[kRow][kColumn];
}

constexpr float kAboveOne = 1 + 0x1p-23F;
constexpr float kBelowOne = 1 - 0x1p-24F;

TEST(TensorCore, KeepsOneBitBeyondFp32BeforeHopperAndTwoOnIt) {
  for (const Format format : {Format::kHalf, Format::kBf16}) {
    for (const int gpu : {kT4, kA100, kL40s, kH100}) {
      // Each of these sums is exactly kAboveOne.
      EXPECT_EQ(dot(gpu, 1, {{0x1p-12F, 0x1p-12F, 2}}, format), kAboveOne);
      EXPECT_EQ(dot(gpu, 1, {{0x1p-12F, 0x1p-13F, 4}}, format), gpu == kH100 ? kAboveOne : 1);
      EXPECT_EQ(dot(gpu, 1, {{0x1p-13F, 0x1p-13F, 8}}, format), 1);
    }
  }
}

TEST(TensorCore, TruncatesEachTermAndThenTheSumTowardZero) {
  for (const int gpu : {kA100, kH100}) {
    EXPECT_EQ(dot(gpu, 1, {{-0x1p-13F, 0x1p-13F}}), 1);
    EXPECT_EQ(dot(gpu, 1, {{-0x1p-12F, 0x1p-13F}}), gpu == kH100 ? kBelowOne : 1);
    // The nearest even would be 1 + 2^-22.
    EXPECT_EQ(dot(gpu, 1, {{0x1p-12F, 0x1p-12F, 3}}), kAboveOne);
    EXPECT_EQ(dot(gpu, -1, {{-0x1p-12F, 0x1p-12F, 3}}), -kAboveOne);
    // The accumulator is a term like the others, and loses its low bits though the products cancel.
    EXPECT_EQ(dot(gpu, kAboveOne, {{4, 1}, {-4, 1}}), gpu == kH100 ? kAboveOne : 1);
  }
}

TEST(TensorCore, AlignsToTheSumOfTheFactorsExponents) {
  const Term small{0x1p-12F, 0x1p-12F, 4};
  EXPECT_EQ(dot(kA100, 0, {{1.5F, 1.5F}, small}), 2.25F + 0x1p-22F);
  EXPECT_EQ(dot(kA100, 0, {{2.25F, 1}, small}), 2.25F);
  // A zero has no exponent, and a subnormal has that of the smallest normal number: here -14.
  EXPECT_EQ(dot(kA100, 0x1p-60F, {{0, 0x1p15F}, {0x1p15F, 0}}), 0x1p-60F);
  EXPECT_EQ(dot(kA100, 0x1p-39F, {{0x1p-24F, 1}}), 0x1p-24F);
  EXPECT_EQ(dot(kH100, 0x1p-39F, {{0x1p-24F, 1}}), 0x1p-24F + 0x1p-39F);
}

TEST(TensorCore, AddsEightProductsAtATimeBeforeHopperAndSixteenOnIt) {
  // The small ones survive only if they are added up before they meet the 1.
  const Term small{0x1p-13F, 0x1p-13F, 8};
  EXPECT_EQ(dot(kA100, 0, {small, {1, 1}}), kAboveOne);
  EXPECT_EQ(dot(kA100, 0, {{1, 1}, small}), 1);
  EXPECT_EQ(dot(kH100, 0, {small, {1, 1}}), 1);
}

TEST(TensorCore, HasRoomForEveryCarry) {
  constexpr float kLargest = 2 - 0x1p-10F;
  EXPECT_EQ(dot(kH100, 1.5F, {{kLargest, kLargest, 16}}), 65.5F - 0x1p-4F + 0x1p-16F);
}

TEST(TensorCore, CoversTheWholeRangeOfBf16) {
  for (const int gpu : {kA100, kH100}) {
    const auto bf16 = [&](const std::vector<Term>& terms) {
      return dot(gpu, 0, terms, Format::kBf16);
    };
    EXPECT_EQ(bf16({{0x1p100F, 0x1p100F}, {-0x1p100F, 0x1p100F}}), 0);
    EXPECT_EQ(bf16({{0x1p64F, 0x1p64F}}), INFINITY);
    EXPECT_EQ(bf16({{0x1.8p-75F, 0x1p-74F}}), 0x1p-149F);
    EXPECT_EQ(bf16({{0x1p-100F, 0x1p-100F}}), 0);
  }
}

TEST(TensorCore, PassesOnInfinitiesAndNans) {
  for (const Format format : {Format::kHalf, Format::kBf16}) {
    EXPECT_EQ(dot(kH100, 1, {{1, 1}, {-INFINITY, 1}}, format), -INFINITY);
    EXPECT_EQ(dot(kH100, INFINITY, {{1, 1}}, format), INFINITY);
    EXPECT_TRUE(std::isnan(dot(kH100, INFINITY, {{-INFINITY, 1}}, format)));
    EXPECT_TRUE(std::isnan(dot(kH100, 1, {{0, INFINITY}}, format)));
    EXPECT_TRUE(std::isnan(dot(kH100, 1, {{NAN, 0}}, format)));
    EXPECT_TRUE(std::isnan(dot(kH100, NAN, {{1, 1}}, format)));
  }
}

// In units in the last place.
std::set<int> errors_of(float (*approximate)(float), double (*exact)(double)) {
  std::set<int> errors;
  for (float x = 0.013F; x < 80; x *= 1.01F) {
    EXPECT_EQ(approximate(x), approximate(x));
    errors.insert(std::bit_cast<int>(approximate(x)) -
                  std::bit_cast<int>(static_cast<float>(exact(x))));
  }
  return errors;
}

TEST(ApproximateFunctions, ErrAsMuchAsTheyMayAndRepeatably) {
  EXPECT_THAT(errors_of(approximate_exp2, std::exp2), ElementsAre(-2, -1, 0, 1, 2));
  EXPECT_THAT(errors_of(approximate_exp, std::exp), ElementsAre(-2, -1, 0, 1, 2));
  EXPECT_THAT(errors_of(approximate_log, std::log), ElementsAre(-1, 0, 1));
  EXPECT_EQ(approximate_exp2(0), 1);
  EXPECT_EQ(approximate_exp2(-127), 0);
  EXPECT_EQ(approximate_exp2(-INFINITY), 0);
  EXPECT_EQ(approximate_exp2(128), INFINITY);
  EXPECT_TRUE(std::isnan(approximate_exp2(NAN)));
}

TEST(Kernels, FuseAProductWithItsSum) {
  using namespace simclr;
  // The square's last bit is 2^-24, which rounding the product would lose.
  constexpr float kFactor = 1 + 0x1p-12F;
  const Shape shape{1, 1, 1, 8};
  std::vector<float> statistics(kStatisticsRows * shape.c, kFactor);
  std::fill_n(&statistics[kShift * shape.c], shape.c, -(1 + 0x1p-11F));
  const cuda::Gpu gpu = cuda::describe_gpu(0);
  cuda::CudaBackend backend(gpu, cuda::target_for(gpu, DType::kF32));
  cuda::Trial trial(backend);
  const Tensor y{trial.input(std::vector(shape.c, kFactor)).data(), DType::kF32, shape};
  const NormRelu op{{y, trial.input(statistics)},
                    {},
                    trial.output("out", shape),
                    trial.output<uint8_t>("mask", 1)};
  backend.run(op);
  std::vector<float> out(shape.c);
  backend.download(std::as_writable_bytes(std::span(out)), op.out.bytes());
  EXPECT_THAT(out, ::testing::Each(0x1p-24F));
}

}  // namespace
}  // namespace cuda_on_cpu
