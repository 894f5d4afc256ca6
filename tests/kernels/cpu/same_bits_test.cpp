// Results that must not depend on the thread count, on how work is cut into pieces, or on whether
// the processor has bf16.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/element.h"

namespace simclr::test {
namespace {

std::vector<float> noise(size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i * i % 10007));
  return values;
}

std::vector<float> loss_gradient(int threads) {
  const LossShape shape{1400, 8, 100, 1200};  // enough rows for mirrored tiles
  const std::unique_ptr<Backend> backend = make_cpu_backend(threads);
  const std::vector<float> z = noise(size_t{8} * shape.rows);
  const float temperature = 1;
  const UpdateState state;
  std::vector<float> logsumexp(shape.rows, 9);
  std::vector<float> dz(size_t{8} * shape.owned);
  std::array<double, kLossTotals> totals{};
  backend->prepare(ContrastiveForward{shape});
  backend->run(ContrastiveForward{shape, {&temperature}, z, logsumexp, totals});
  backend->run(ContrastiveBackward{shape, {&temperature}, z, logsumexp, &state, dz});
  return dz;
}

TEST(SameBits, InTheLossOnAnyNumberOfThreads) {
  hwy::SetSupportedTargetsForTest(0);
  EXPECT_TRUE(loss_gradient(1) == loss_gradient(5));
}

// Large enough for a fused shortcut to be stored in slices, and for a Gram matrix in parts.
class LargeFusedNorm : public ::testing::Test {
 protected:
  static constexpr ConvShape kShape{{5, 24, 24, 72}, 512};

  void SetUp() override { hwy::SetSupportedTargetsForTest(0); }

  template <class Operation>
  static void run(int threads, const Operation& op) {
    const std::unique_ptr<Backend> backend = make_cpu_backend(threads);
    backend->prepare(op);
    backend->run(op);
  }

  FusedBnInput input(int first) {
    return {kShape,
            {&values_[first], DType::kF32, kShape.input},
            {&values_[first + 1], DType::kF32, kShape.weights()},
            std::span(values_).subspan(first + 2, 4 * kShape.filters)};
  }

  // Returns the sums.
  static std::vector<double> convolve(const FusedBnInput& in, std::vector<float>& y) {
    std::vector<double> sums(2 * kShape.filters);
    y.resize(kShape.output().elements());
    run(2, ConvForward{kShape, in.x, in.weights, output(y), sums});
    return sums;
  }

  static Tensor output(std::vector<float>& y) { return {y.data(), DType::kF32, kShape.output()}; }

 private:
  std::vector<float> values_ = noise(kShape.input.elements() + 100);
};

TEST_F(LargeFusedNorm, HasTheOutputBitsOfThePlainOperations) {
  const FusedBnInput main = input(0);
  const FusedBnInput shortcut = input(50);
  std::vector<float> y;
  std::vector<float> residual;
  convolve(main, y);
  convolve(shortcut, residual);
  std::vector<float> plain(y.size());
  std::vector<uint8_t> plain_mask(y.size() / 8);
  run(2, NormRelu{{output(y), main.statistics},
                  {output(residual), shortcut.statistics},
                  output(plain),
                  plain_mask});

  std::vector<float> fused(y.size(), NAN);
  std::vector<uint8_t> mask(y.size() / 8);
  run(3, FusedNormRelu{main, shortcut, {}, output(fused), mask});
  EXPECT_TRUE(fused == plain);
  EXPECT_TRUE(mask == plain_mask);
}

TEST_F(LargeFusedNorm, HasTheSameSumsOnAnyNumberOfThreads) {
  const auto fused_sums = [&](int threads) {
    std::vector<double> means(kShape.input.c + kShape.filters);
    std::vector<float> comoments(kShape.weights().elements());
    std::vector<double> sums(2 * kShape.filters);
    run(threads, FusedNormSums{input(0), {means, comoments}, sums});
    return sums;
  };
  const std::vector<double> fused = fused_sums(1);
  EXPECT_TRUE(fused == fused_sums(5));

  std::vector<float> y;
  const std::vector<double> plain = convolve(input(0), y);
  for (int i = 0; i < kShape.filters; ++i) {
    const double squares = plain[kShape.filters + i];
    EXPECT_NEAR(fused[i], plain[i], 1e-6 * std::sqrt(squares * kShape.output().pixels()));
    EXPECT_NEAR(fused[kShape.filters + i], squares, 1e-6 * squares);
  }
}

// Runs a transformer's operations on some consecutive views of a fixed batch, and keeps what they
// write.
class TransformerRun {
 public:
  static constexpr int kViews = 19;
  static constexpr int kTokens = 69;
  static constexpr int kWidth = 72;
  using Bytes = std::vector<std::byte>;

  TransformerRun(int threads, DType type, int first_view = 0, int views = kViews)
      : backend_(make_cpu_backend(threads, type)),
        type_(type),
        first_view_(first_view),
        views_(views) {}

  void linear_layers() {
    constexpr int kHidden = 520;
    const Tensor up = constant({kHidden, 1, 1, kWidth}, type_);
    const Tensor down = constant({kWidth, 1, 1, kHidden}, type_);
    const Tensor narrow = input(kWidth, type_);
    const Tensor wide = input(kHidden, type_);
    run(Linear{narrow, up, floats(kHidden), output(kHidden, type_), output(kHidden, type_)});
    run(Linear{.x = wide,
               .weights = down,
               .bias = floats(kWidth),
               .residual = input(kWidth, DType::kF32),
               .scales = scales(),
               .sum = output(kWidth, DType::kF32)});
    run(LinearInputGradient{narrow, down, wide, output(kHidden, type_), output(kHidden, type_)});
    run(LinearInputGradient{.dy = wide, .weights = up, .dx = output(kWidth, type_)});
  }

  LayerNorm layer_norm() {
    const LayerNorm op{input(kWidth, DType::kF32),
                       floats(kWidth),
                       floats(kWidth),
                       1e-6F,
                       output(kWidth, type_),
                       output<RowStatistics>(views_ * kTokens)};
    run(op);
    return op;
  }

  void attention() {
    const AttentionShape shape{views_, kTokens, 3, kWidth / 3};
    const Attention op{shape, input(3 * kWidth, type_), output(kWidth, type_),
                       output<float>(views_ * shape.heads * kTokens)};
    run(op);
    run(AttentionBackward{shape, op.qkv, op.out, op.log_sums, input(kWidth, type_),
                          output(3 * kWidth, type_)});
  }

  void parameter_gradients(const LayerNorm& norm) {
    const Tensor dy = input(kWidth, type_);
    run(LinearWeightGradient{input(200, type_), dy, output<float>(kWidth * 200),
                             output<float>(kWidth)});
    const Tensor many_rows = constant({1, 8200, 1, 8}, type_);  // whose sum is split into parts
    run(LinearWeightGradient{many_rows, many_rows, output<float>(8 * 8), output<float>(8)});
    run(BranchBackward{norm.x, scales(), dy, output(kWidth, type_), output<float>(kWidth)});
    run(LayerNormBackward{norm.x, norm.weight, norm.statistics, dy, Tensor(),
                          output(kWidth, DType::kF32), output<float>(kWidth),
                          output<float>(kWidth)});
  }

  void tokens() {
    constexpr int kPatches = 64;
    constexpr int kPrefix = kTokens - kPatches;
    const Shape patches{views_, kPatches, 1, kWidth};
    const Shape pooled{views_, 1, 1, kWidth};
    const Tensor stream = input(kWidth, DType::kF32);
    run(Patchify{constant({views_, 24, 24, 8}, type_), 8, 3, output(patches, type_)});
    run(EmbedTokens{constant(patches, type_),
                    {floats(kWidth), floats((kPrefix - 1) * kWidth), floats(kPrefix * kWidth),
                     floats(kPatches * kWidth)},
                    output(kWidth, DType::kF32)});
    run(EmbedTokensBackward{stream,
                            output(patches, type_),
                            {output<float>(kWidth), output<float>((kPrefix - 1) * kWidth),
                             output<float>(kPrefix * kWidth), output<float>(kPatches * kWidth)}});
    run(ResizeAxis{stream, floats(kPatches * kTokens), output(patches, DType::kF32)});
    run(PoolTokens{stream, {kPrefix, kPatches}, output(pooled, DType::kF32)});
    run(PoolTokensBackward{constant(pooled, type_), {kPrefix, kPatches}, output(kWidth, type_)});

    std::vector<AugmentParams> params(views_);
    for (int view = 0; view < views_; ++view) params[view].key = first_view_ + view;
    const std::vector<float> rates(24, 0.25F);
    run(DropPathScales{params, rates, output<float>(rates.size() * views_)});
  }

  std::vector<Bytes> outputs() const {
    std::vector<Bytes> copies;
    copies.reserve(outputs_.size());
    for (const std::span<std::byte> bytes : outputs_)
      copies.emplace_back(bytes.begin(), bytes.end());
    return copies;
  }

  // For operations whose outputs have one part for each view.
  std::vector<Bytes> outputs_of(int view) const {
    std::vector<Bytes> parts = outputs();
    for (Bytes& bytes : parts) {
      const int size = bytes.size() / views_;
      const auto first = bytes.begin() + (view - first_view_) * size;
      bytes = Bytes(first, first + size);
    }
    return parts;
  }

 private:
  void run(const Op& op) {
    backend_->prepare(op);
    backend_->run(op);
  }

  Tensor allocate(Shape shape, DType type) {
    buffers_.push_back(backend_->allocate(shape.elements() * size_of(type)));
    return {buffers_.back().get(), type, shape};
  }

  Tensor constant(Shape shape, DType type, int skipped = 0) {
    const std::vector<float> all = noise(skipped + shape.elements());
    const std::span<const float> values = std::span(all).subspan(skipped);
    const Tensor tensor = allocate(shape, type);
    if (type == DType::kF32) {
      std::ranges::copy(values, tensor.as<float>());
    } else {
      run(Convert{values, tensor});
    }
    return tensor;
  }

  std::span<const float> floats(int count, int skipped = 0) {
    return {constant({1, 1, 1, count}, DType::kF32, skipped).as<float>(),
            static_cast<size_t>(count)};
  }

  BranchScales scales() { return {floats(kWidth), floats(views_, first_view_)}; }

  Tensor input(int width, DType type) {
    return constant({views_, kTokens, 1, width}, type, first_view_ * kTokens * width);
  }

  Tensor output(Shape shape, DType type) {
    const Tensor tensor = allocate(shape, type);
    std::ranges::fill(outputs_.emplace_back(tensor.bytes()), std::byte{0xFF});
    return tensor;
  }

  Tensor output(int width, DType type) { return output({views_, kTokens, 1, width}, type); }

  template <class T>
  std::span<T> output(int count) {
    const Tensor bytes = output({count, 1, 1, sizeof(T)}, DType::kU8);
    return {bytes.as<T>(), static_cast<size_t>(count)};
  }

  std::unique_ptr<Backend> backend_;
  DType type_;
  int first_view_;
  int views_;
  std::vector<Buffer> buffers_;
  std::vector<std::span<std::byte>> outputs_;
};

void expect_same(const std::vector<TransformerRun::Bytes>& a,
                 const std::vector<TransformerRun::Bytes>& b) {
  for (size_t i = 0; i < a.size(); ++i) EXPECT_TRUE(a[i] == b.at(i)) << "output " << i;
}

TEST(SameBits, VitOnAnyNumberOfThreads) {
  hwy::SetSupportedTargetsForTest(0);
  for (const DType type : {DType::kF32, DType::kBF16}) {
    SCOPED_TRACE(type == DType::kF32 ? "fp32" : "bf16");
    const auto outputs = [&](int threads) {
      TransformerRun run(threads, type);
      run.linear_layers();
      run.attention();
      run.parameter_gradients(run.layer_norm());
      run.tokens();
      return run.outputs();
    };
    expect_same(outputs(1), outputs(5));
  }
}

TEST(SameBits, VitForAViewInAnyBatch) {
  hwy::SetSupportedTargetsForTest(0);
  constexpr int kView = 7;
  for (const DType type : {DType::kF32, DType::kBF16}) {
    SCOPED_TRACE(type == DType::kF32 ? "fp32" : "bf16");
    const auto outputs = [&](int first_view, int views) {
      TransformerRun run(2, type, first_view, views);
      run.linear_layers();
      run.attention();
      run.layer_norm();
      return run.outputs_of(kView);
    };
    const std::vector<TransformerRun::Bytes> alone = outputs(kView, 1);
    expect_same(alone, outputs(kView - 2, 3));
    expect_same(alone, outputs(0, TransformerRun::kViews));
  }
}

#if HWY_ARCH_X86
std::vector<cpu::Bf16> bf16_convolution(bool native) {
  cpu::uses_bf16_instructions = native;
  const ConvShape shape{{3, 9, 7, 72}, 80, 3, 2};
  const std::unique_ptr<Backend> backend = make_cpu_backend(2, DType::kBF16);
  std::vector<cpu::Bf16> values(shape.weights().elements());
  std::vector<cpu::Bf16> y(shape.output().elements());
  const Tensor weights{values.data(), DType::kBF16, shape.weights()};
  const std::vector<float> exact = noise(values.size());
  backend->run(Convert{exact, weights});
  const ConvForward op{
      shape, weights.reshaped(shape.input), weights, {y.data(), DType::kBF16, shape.output()}};
  backend->prepare(op);
  backend->run(op);
  return y;
}

TEST(SameBits, InBf16WithAndWithoutItsInstructions) {
  if (!cpu_has_bf16()) GTEST_SKIP() << "this processor lacks AVX512-BF16";
  hwy::SetSupportedTargetsForTest(0);
  const std::vector<cpu::Bf16> portable = bf16_convolution(false);
  EXPECT_TRUE(bf16_convolution(true) == portable);
}
#endif

}  // namespace
}  // namespace simclr::test
