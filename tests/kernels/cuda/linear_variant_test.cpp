// Every listed variant of a linear layer and of its input gradient, with every epilogue.
#include <cmath>

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/small_gpus.h"
#include "tests/kernels/rig.h"
#include "tests/reference/transformer.h"

namespace simclr::test {
namespace {

using cuda::ConvPass;

// The output is views * tokens by `columns`, and each value is a sum of `depth` products.
struct Product {
  int views;
  int tokens;
  int columns;
  int depth;

  int rows() const { return views * tokens; }
  Shape source() const { return {views, tokens, 1, depth}; }
  Shape out() const { return {views, tokens, 1, columns}; }
  ConvShape shape(ConvPass pass) const {
    return pass == ConvPass::kLinear ? linear_shape(source(), columns) : linear_shape(out(), depth);
  }
};

// An output, and the values that the reference gives it.
struct Result {
  Tensor got;
  Values want;
};

class LinearVariant : public Operation {
 protected:
  cuda::CudaBackend& gpu() { return static_cast<cuda::CudaBackend&>(backend()); }

  std::vector<const cuda::ConvVariant*> variants() {
    std::vector<const cuda::ConvVariant*> found;
    for (const cuda::ConvVariant& variant : cuda::conv_variants()) {
      if (cuda::is_linear(variant.pass) &&
          variant.takes(gpu().target(), {variant.pass, Product{1, 1, 8, 8}.shape(variant.pass)})) {
        found.push_back(&variant);
      }
    }
    EXPECT_GE(found.size(), 2);
    return found;
  }

  std::vector<Result> run(const cuda::ConvVariant& variant, const Product& product,
                          const Values& source) {
    const ConvShape shape = product.shape(variant.pass);
    gpu().conv_plans().choose({{{variant.pass, shape}, {&variant}}});
    const Values weights =
        random(shape.weights().elements(), type(), 0, 1 / std::sqrt(product.depth));
    return variant.pass == ConvPass::kLinear ? run_forward(product, source, weights)
                                             : run_backward(product, source, weights);
  }

  void check(const cuda::ConvVariant& variant, const Product& product) {
    SCOPED_TRACE(describe(variant) << ", " << product.rows() << " rows of " << product.columns
                                   << ", depth " << product.depth);
    for (const auto& [got, want] :
         run(variant, product, random(product.source().elements(), type()))) {
      EXPECT_TRUE(close(read(got), want, got.type));
    }
    release_buffers();
  }

  static ::testing::Message describe(const cuda::ConvVariant& variant) {
    return ::testing::Message() << cuda::pass_name(variant.pass) << " " << variant.id;
  }

 private:
  std::vector<Result> run_forward(const Product& product, const Values& x, const Values& weights) {
    const Shape out = product.out();
    const Values bias = random(out.c, DType::kF32);
    const Values residual = random(out.elements(), DType::kF32);
    const Values layer_scale = random(out.c, DType::kF32);
    Values drop_path = random(out.n, DType::kF32);
    drop_path[out.n / 2] = 0;
    const Linear with_gelu{input(product.source(), type(), x),
                           input(product.shape(ConvPass::kLinear).weights(), type(), weights),
                           input<float>(bias), output(out, type()), output(out, type())};
    const Linear with_sum{.x = with_gelu.x,
                          .weights = with_gelu.weights,
                          .bias = with_gelu.bias,
                          .y = output(out, type()),
                          .residual = input(out, DType::kF32, residual),
                          .scales = {input<float>(layer_scale), input<float>(drop_path)},
                          .sum = output(out, DType::kF32)};
    const Linear plain{with_gelu.x, with_gelu.weights, with_gelu.bias, output(out, type())};
    backend().run(plain);
    backend().run(with_gelu);
    backend().run(with_sum);
    const Values u = reference::linear(x, weights, bias);
    return {
        {plain.y, u},
        {with_sum.y, u},
        {with_gelu.y, u},
        {with_gelu.gelu, reference::gelu(u)},
        {with_sum.sum, plus(residual, reference::scaled_branch(out, u, layer_scale, drop_path))}};
  }

  std::vector<Result> run_backward(const Product& product, const Values& dy,
                                   const Values& weights) {
    const Shape out = product.out();
    const Values dx =
        reference::gemm(GemmLayout::kNN, product.rows(), out.c, product.depth, dy, weights);
    // The GELU's input is NaN where the product is, so that every output has NaN in those rows.
    const Values u = plus(random(out.elements(), type(), 0, 2), scaled(dx, 0));
    const LinearInputGradient plain{.dy = input(product.source(), type(), dy),
                                    .weights = input({product.depth, 1, 1, out.c}, type(), weights),
                                    .dx = output(out, type())};
    const LinearInputGradient with_gelu{plain.dy, plain.weights, input(out, type(), u),
                                        output(out, type()), output(out, type())};
    backend().run(plain);
    backend().run(with_gelu);
    return {{plain.dx, dx},
            {with_gelu.dx, times(dx, reference::gelu_derivative(u))},
            {with_gelu.gelu_output, reference::gelu(u)}};
  }
};

TEST_P(LinearVariant, FillsEveryTileAndASecondInEachDirection) {
  for (const cuda::ConvVariant* variant : variants()) check(*variant, {7, 37, 136, 40});
}

// To save time, fp16 runs only the main loop that bf16 does not have.
TEST_P(LinearVariant, TakesEveryStepCountUpToARefilledStage) {
  if (type() == DType::kF16 && !gpu().target().turing()) return;
  for (const cuda::ConvVariant* variant : variants()) {
    const int stages = cuda::pipeline_stages(gpu().target().turing());
    for (int steps = 1; steps <= stages + 1; ++steps) {
      check(*variant, {3, 3, 24, steps * cuda::kTileK - steps % 2 * 8});
    }
  }
}

// The loss scale relies on this. The row is in the view that drop path zeroes.
TEST_P(LinearVariant, PassesNanOnInItsRowAlone) {
  constexpr Product kProduct{3, 3, 24, 16};
  constexpr size_t kRow = 4;
  for (const cuda::ConvVariant* variant : variants()) {
    SCOPED_TRACE(describe(*variant));
    Values source = random(kProduct.source().elements(), type());
    source[kRow * kProduct.depth + 9] = NAN;
    for (const Result& result : run(*variant, kProduct, source)) {
      const Values got = read(result.got);
      for (size_t i = 0; i < got.size(); ++i)
        ASSERT_EQ(std::isnan(got[i]), i / kProduct.columns == kRow) << "value " << i;
    }
    release_buffers();
  }
}

INSTANTIATE_TEST_SUITE_P(On, LinearVariant, ::testing::ValuesIn(variant_gpus_under_test()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace simclr::test
