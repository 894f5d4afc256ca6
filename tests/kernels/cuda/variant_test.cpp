// Every listed convolution variant on the shared cases, and the default kernels on the paths that
// those cases are too small to reach. Each of the latter first checks that the plan is the one that
// it is there for.
#include <bit>
#include <cmath>
#include <random>
#include <set>

#include "kernels/cuda/conv/patch_variants.h"
#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/conv/pointwise_variants.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/hopper/plan.h"
#include "tests/kernels/cuda/small_gpus.h"
#include "tests/kernels/rig.h"

namespace simclr::test {
namespace {

using cuda::TileKind;

class Variant : public Operation {
 protected:
  const cuda::Target& target() { return static_cast<cuda::CudaBackend&>(backend()).target(); }
  int stages() { return cuda::pipeline_stages(target().turing()); }

  std::vector<TileKind> gather_tiles() {
    const int blocks_of_256x64 =
        cuda::resident_blocks(target(), cuda::tile_block(TileKind::k256x64, false));
    if (target().turing() || blocks_of_256x64 < 2) return {TileKind::k128x64, TileKind::k128x128};
    return {TileKind::k128x64, TileKind::k128x128, TileKind::k256x64};
  }

  void check_forward(const ConvShape& shape) {
    const Values x = random(shape.input.elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    const ConvForward op{shape, input(shape.input, type(), x),
                         input(shape.weights(), type(), weights), output(shape.output(), type()),
                         output<double>(2 * shape.filters)};
    backend().run(op);
    const Values y = reference::conv(shape, x, weights);
    EXPECT_TRUE(close(read(op.y), y, type()));
    EXPECT_TRUE(close_sums(read(op.sums.first(shape.filters)), y, type()));
  }

  void check_input_gradient(const ConvShape& shape, int norms = 2, bool skip_is_halved = true) {
    const Shape skip_shape = skip_is_halved ? halved(shape.input) : shape.input;
    const Values dy = random(shape.output().elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    const Values skip = random(skip_shape.elements(), type());
    const TestReluBackward relu_backward = random_relu_backward(shape.input, norms);
    const Tensor dx = output(shape.input, type());
    backend().run(ConvInputGradient{
        shape, input(shape.output(), type(), dy), input(shape.weights(), type(), weights),
        input(skip_shape, type(), skip), relu_backward.relu_backward, dx});
    expect_masked(dx,
                  plus(reference::conv_input_gradient(shape, dy, weights),
                       skip_is_halved ? reference::on_even_pixels(shape.input, skip) : skip),
                  relu_backward);
  }

  void check_weight_gradient(const ConvShape& shape) {
    const Values x = random(shape.input.elements(), type());
    const Values dy = random(shape.output().elements(), type());
    const ConvWeightGradient op{shape, input(shape.input, type(), x),
                                input(shape.output(), type(), dy),
                                output<float>(shape.weights().elements())};
    backend().run(op);
    EXPECT_TRUE(close(read(op.weight_gradient), reference::conv_weight_gradient(shape, x, dy),
                      DType::kF32));
  }
};

// The plans keep the 128x64 tile for a short K, and the others start beyond it.
int fewest_steps(TileKind tile) { return tile == TileKind::k128x64 ? 1 : 5; }

TEST_P(Variant, GathersAtEveryStepCountModuloTheStages) {
  for (const TileKind tile : gather_tiles()) {
    const auto [rows, columns] = cuda::tile_size(tile);
    for (int steps = fewest_steps(tile); steps <= fewest_steps(tile) + stages(); ++steps) {
      SCOPED_TRACE(::testing::Message() << rows << "x" << columns << ", steps " << steps);
      const int size_k = steps * cuda::kTileK - 8;
      const ConvShape forward{{rows + 3, 1, 1, size_k}, columns - 8, 1, 1};
      const ConvShape backward{{rows + 3, 1, 1, columns - 8}, size_k, 1, 1};
      ASSERT_EQ(cuda::plan_forward(target(), forward).tile, tile);
      ASSERT_EQ(cuda::plan_input_gradient(target(), backward).tile, tile);
      check_forward(forward);
      check_input_gradient(backward);
    }
  }
}

TEST_P(Variant, GathersEveryTapAtBothStrides) {
  for (const TileKind tile : gather_tiles()) {
    const auto [rows, columns] = cuda::tile_size(tile);
    for (const int stride : {1, 2}) {
      SCOPED_TRACE(::testing::Message() << rows << "x" << columns << ", stride " << stride);
      const int size_k = tile == TileKind::k128x64 ? 8 : 16 * stride * stride;
      const ConvShape forward{
          {rows / 20, 5 * stride - 1, 6 * stride, size_k}, columns - 8, 3, stride};
      const ConvShape backward{{rows / 25, 5, 7, columns - 8}, size_k, 3, stride};
      ASSERT_EQ(cuda::plan_forward(target(), forward).tile, tile);
      ASSERT_EQ(cuda::plan_input_gradient(target(), backward).tile, tile);
      check_forward(forward);
      check_input_gradient(backward);
    }
  }
}

TEST_P(Variant, SkipsThePaddingOfTinyMaps) {
  for (const TileKind tile : gather_tiles()) {
    const auto [rows, columns] = cuda::tile_size(tile);
    SCOPED_TRACE(::testing::Message() << rows << "x" << columns);
    const bool is_128x64 = tile == TileKind::k128x64;
    const Shape maps{is_128x64 ? 2 * rows - 5 : rows - 5, is_128x64 ? 2 : 1, 3, is_128x64 ? 8 : 16};
    const ConvShape forward{maps, columns - 56, 3, 1};
    const ConvShape backward{{maps.n, maps.h, maps.w, forward.filters}, maps.c, 3, 1};
    for (const auto& plan :
         {cuda::plan_forward(target(), forward), cuda::plan_input_gradient(target(), backward)}) {
      ASSERT_EQ(plan.tile, tile);
      ASSERT_TRUE(plan.by_position);
    }
    check_forward(forward);
    check_input_gradient(backward);
  }
}

TEST_P(Variant, SkipsThePaddingOfTinyMapsAtStrideTwo) {
  const ConvShape shape{{125, 4, 3, 8}, 8, 3, 2};
  ASSERT_TRUE(cuda::plan_forward(target(), shape).by_position);
  ASSERT_TRUE(cuda::plan_input_gradient(target(), shape).by_position);
  check_forward(shape);
  check_input_gradient(shape);
}

TEST_P(Variant, SumsWeightGradientsAtEveryStepCountModuloTheStages) {
  for (const TileKind tile : {TileKind::k128x128, TileKind::k128x64, TileKind::k64x128}) {
    const auto [rows, columns] = cuda::tile_size(tile);
    for (int steps = 1; steps <= 2 * stages(); ++steps) {
      SCOPED_TRACE(::testing::Message() << rows << "x" << columns << ", steps " << steps);
      const ConvShape shape{{steps * cuda::kTileK - 3, 1, 1, columns - 8}, rows - 8, 1, 1};
      const auto plan = cuda::plan_weight_gradient(target(), shape);
      ASSERT_EQ(plan.tile, tile);
      ASSERT_EQ(plan.splits, 1);
      check_weight_gradient(shape);
    }
  }
}

TEST_P(Variant, SumsWeightGradientsOnlyWhereATapIsNotPadding) {
  // A tile's columns are one tap's. On the flat map, six of the taps meet nothing but padding.
  for (const ConvShape& shape :
       {ConvShape{{35, 3, 2, 128}, 8, 3, 1}, ConvShape{{35, 4, 3, 128}, 8, 3, 2},
        ConvShape{{3, 1, 34, 128}, 8, 3, 1}}) {
    ASSERT_EQ(cuda::tile_size(cuda::plan_weight_gradient(target(), shape).tile).columns, 128);
    check_weight_gradient(shape);
  }
}

TEST_P(Variant, StemBlocksTakeSeveralTiles) {
  for (const ConvShape& shape : {ConvShape{{2, 35, 37, kViewChannels}, 16, 7, 2},
                                 ConvShape{{3, 17, 18, kViewChannels}, 16, 3, 1}}) {
    const cuda::StemPlan plan = cuda::plan_stem(target(), shape);
    ASSERT_GT(plan.tile_count, plan.forward_blocks);
    check_forward(shape);
    check_weight_gradient(shape);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Variant, ::testing::ValuesIn(small_gpus_under_test()),
                         [](const auto& info) { return info.param.name; });

class ListedVariant : public Variant {
 protected:
  cuda::ConvPlans& plans() { return static_cast<cuda::CudaBackend&>(backend()).conv_plans(); }

  void check(const cuda::ConvProblem& problem, const cuda::ConvChoice& choice) {
    const ConvShape& shape = problem.shape;
    SCOPED_TRACE(::testing::Message()
                 << cuda::pass_name(problem.pass) << " " << choice.variant->id << ", splits "
                 << choice.splits << ", on " << shape.input.n << "x" << shape.input.h << "x"
                 << shape.input.w << "x" << shape.input.c << " to " << shape.filters);
    plans().choose({{problem, choice}});
    if (problem.pass == cuda::ConvPass::kForward) check_forward(shape);
    if (problem.pass == cuda::ConvPass::kInputGradient) check_input_gradient(shape);
    if (problem.pass == cuda::ConvPass::kWeightGradient) check_weight_gradient(shape);
    release_buffers();
  }

  // A pass of this variant with 1x1 filters, as a product of M x K and K x N.
  static cuda::ConvProblem product(const cuda::ConvVariant& variant, int m, int n, int k) {
    if (variant.pass == cuda::ConvPass::kForward) return {variant.pass, {{m, 1, 1, k}, n, 1, 1}};
    if (variant.pass == cuda::ConvPass::kInputGradient)
      return {variant.pass, {{m, 1, 1, n}, k, 1, 1}};
    return {variant.pass, {{k, 1, 1, n}, m, 1, 1}};
  }

  std::vector<const cuda::ConvVariant*> variants_named(std::string_view prefix) {
    std::vector<const cuda::ConvVariant*> found;
    for (const cuda::ConvVariant& variant : cuda::conv_variants()) {
      if (cuda::is_linear(variant.pass)) continue;  // linear_variant_test.cpp has those
      if (variant.id.starts_with(prefix) && variant.takes(target(), product(variant, 8, 8, 8))) {
        found.push_back(&variant);
      }
    }
    return found;
  }

  // With one norm, whose input has a mean of 30 standard deviations, and then with only its sums.
  void check_input_gradient_without_skip(const ConvShape& shape) {
    const Values dy = random(shape.output().elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    TestReluBackward test = random_relu_backward(shape.input, 1);
    const Values y = random(shape.input.elements(), type(), 30, 1);
    const std::span<float> statistics = input<float>(Values(kStatisticsRows * shape.input.c, 30));
    test.relu_backward.main.input = {input(shape.input, type(), y), statistics};
    test.centred[0] = reference::centred(y, read(statistics));
    ConvInputGradient op{shape,
                         input(shape.output(), type(), dy),
                         input(shape.weights(), type(), weights),
                         {},
                         test.relu_backward,
                         output(shape.input, type())};
    backend().run(op);
    expect_masked(op.dx, reference::conv_input_gradient(shape, dy, weights), test);

    // A fused norm, beside a fused or a plain one, needs the sums of the rounded gradient.
    for (const bool residual_has_y : {false, true}) {
      op.relu_backward = random_relu_backward(shape.input, 2).relu_backward;
      op.relu_backward.main.input.y = {};
      if (!residual_has_y) op.relu_backward.residual.input.y = {};
      backend().run(op);
      Values expected = reference::channel_sums(read(op.dx), shape.input.c);
      expected.resize(2 * expected.size());
      EXPECT_TRUE(close(read(op.relu_backward.main.sums), expected, DType::kF32));
      if (residual_has_y) continue;
      EXPECT_TRUE(close(read(op.relu_backward.residual.sums), expected, DType::kF32));
    }
  }

  // The forward pass's other epilogues: an fp32 output, and a folded batch norm.
  void check_inference(const ConvShape& shape) {
    const Values x = random(shape.input.elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    const Values bias = random(shape.filters, DType::kF32);
    const Values residual = random(shape.output().elements(), type());
    const ConvForward plain{shape, input(shape.input, type(), x),
                            input(shape.weights(), type(), weights),
                            output(shape.output(), DType::kF32)};
    const FoldedConv folded{shape,
                            plain.x,
                            plain.weights,
                            input<float>(bias),
                            input(shape.output(), type(), residual),
                            true,
                            output(shape.output(), type())};
    backend().run(plain);
    backend().run(folded);
    Values y = reference::conv(shape, x, weights);
    EXPECT_TRUE(close(read(plain.y), y, DType::kF32));
    for (size_t i = 0; i < y.size(); ++i) y[i] += bias[i % shape.filters] + residual[i];
    EXPECT_TRUE(close(read(folded.out), reference::relu(y), type()));
  }
};

// These few cases take most of the time of the wgmma and patch variants, so the sanitized tests
// omit them.
bool is_slow(const cuda::ConvVariant& variant, const ConvShape& shape) {
  return (variant.id.starts_with("wgmma") || variant.id.starts_with("patch")) &&
         shape.input.pixels() > 2000;
}

// The operation tests run the defaults. To save time fp16 takes every third case, and bf16 all.
TEST_P(ListedVariant, PassesTheCasesThatItSupports) {
  for (const cuda::ConvVariant& variant : cuda::conv_variants()) {
    int supported = 0;
    for (const ConvShape& shape : conv_cases()) {
      const cuda::ConvProblem problem{variant.pass, shape};
      if (!variant.takes(target(), problem) || is_slow(variant, shape)) continue;
      const bool is_default = &variant == &cuda::default_variant(target(), problem);
      if (type() == DType::kF16 ? supported++ % 3 == 0 : !is_default) check(problem, {&variant});
    }
  }
}

TEST_P(ListedVariant, PassesTheSlowCases) {
  if (type() != DType::kBF16) return;
  for (const cuda::ConvVariant& variant : cuda::conv_variants()) {
    for (const ConvShape& shape : conv_cases()) {
      const cuda::ConvProblem problem{variant.pass, shape};
      if (variant.takes(target(), problem) && is_slow(variant, shape)) check(problem, {&variant});
    }
  }
}

TEST_P(ListedVariant, TakesAnySplitCount) {
  for (const cuda::ConvVariant& variant : cuda::conv_variants()) {
    for (const ConvShape& shape :
         {ConvShape{{3, 19, 9, kViewChannels}, 8, 3, 1}, ConvShape{{3, 3, 3, 64}, 8, 3, 2},
          ConvShape{{7, 5, 5, 16}, 8, 1, 1}}) {
      const cuda::ConvProblem problem{variant.pass, shape};
      if (!variant.takes(target(), problem)) continue;
      const int most = variant.plan(target(), shape, 0).most_splits;
      EXPECT_THROW(plans().choose({{problem, {&variant, most + 1}}}), std::invalid_argument);
      if (most == 0) continue;
      for (const int splits : std::set{1, std::min(most, 4), std::min(most, 16)}) {
        check(problem, {&variant, splits});
        EXPECT_EQ(plans().at(problem).splits, splits);
      }
    }
  }
}

TEST_P(ListedVariant, TakesEveryEpilogue) {
  for (const cuda::ConvVariant* variant : variants_named("")) {
    SCOPED_TRACE(variant->id);
    const cuda::ConvProblem problem = product(*variant, 37, 72, 24);
    plans().choose({{problem, {variant}}});
    if (problem.pass == cuda::ConvPass::kForward) check_inference(problem.shape);
    if (problem.pass != cuda::ConvPass::kInputGradient) continue;
    for (const int norms : {0, 1}) check_input_gradient(problem.shape, norms);
    check_input_gradient_without_skip(problem.shape);
  }
}

// The emulator's tensor cores are a model, and this ties it to the hardware: an H100 gave these
// bits.
TEST_P(ListedVariant, SumsAsAnH100Does) {
  if (target().architecture != 90 || type() == DType::kF32) return;
  const ConvShape shape{{512, 1, 1, 64}, 64, 1, 1};
  // Both types hold these exactly. The exponents differ so much that alignment cuts off bits.
  std::minstd_rand generator(1);
  const auto draw = [&] {
    Values values(shape.input.elements());
    for (double& value : values) {
      const int mantissa = static_cast<int>(generator() % 511) - 255;
      value = std::ldexp(mantissa, -static_cast<int>(generator() % 15));
    }
    return input(shape.input, type(), values);
  };
  const Tensor x = draw();
  const Tensor dy = draw();
  for (const cuda::ConvVariant* variant : variants_named("")) {
    if (variant->pass != cuda::ConvPass::kWeightGradient) continue;
    plans().choose({{{variant->pass, shape}, {variant, 1}}});
    const ConvWeightGradient op{shape, x, dy, output<float>(shape.weights().elements())};
    backend().run(op);
    uint64_t checksum = 0;
    for (const float sum : fetch(op.weight_gradient))
      checksum = checksum * 1000003 + std::bit_cast<uint32_t>(sum);
    EXPECT_EQ(checksum, 5512775574983941908U) << variant->id;
  }
}

TEST_P(ListedVariant, SumsABiasGradientBesideTheWeightGradient) {
  for (const cuda::ConvVariant* variant : variants_named("")) {
    if (variant->pass != cuda::ConvPass::kWeightGradient) continue;
    // More steps than there are consumers that share them.
    const cuda::ConvProblem problem =
        product(*variant, 136, variant->id.starts_with("wgmma") ? 136 : 8, 600);
    const ConvShape& shape = problem.shape;
    plans().choose({{problem, {variant, 2}}});
    const Values dy = random(shape.output().elements(), type());
    const LinearWeightGradient op{
        input(shape.input, type(), random(shape.input.elements(), type())),
        input(shape.output(), type(), dy), output<float>(shape.weights().elements()),
        output<float>(shape.filters)};
    backend().run(op);
    EXPECT_TRUE(
        close(read(op.bias_gradient), reference::channel_sums(dy, shape.filters), DType::kF32))
        << variant->id;
  }
}

INSTANTIATE_TEST_SUITE_P(On, ListedVariant, ::testing::ValuesIn(variant_gpus_under_test()),
                         [](const auto& info) { return info.param.name; });

class PersistentVariant : public ListedVariant {};

TEST_P(PersistentVariant, TakesSeveralTilesInEachBlock) {
  for (const cuda::ConvVariant* variant : variants_named("persistent")) {
    // Fewer steps than stages, and more. The first block's last tile is a partial one.
    for (const int size_k : {type() == DType::kBF16 ? 24 : 88, 136}) {
      const int parts =
          cuda::plan_pointwise(target(), product(*variant, 1 << 20, 72, size_k)).parts;
      check(product(*variant, 2 * parts * cuda::kPointwiseTile.rows + 5, 72, size_k), {variant});
    }
  }
}

TEST_P(PersistentVariant, TakesSeveralPatchesInEachBlock) {
  for (const cuda::ConvPass pass : cuda::kConvPasses) {
    // The source has every channel, and the other side a second, partial tile of them.
    const bool is_backward = pass == cuda::ConvPass::kInputGradient;
    const cuda::ConvProblem problem{
        pass, {{1, 17, 10, is_backward ? 72 : 64}, is_backward ? 64 : 72, 3, 1}};
    const cuda::ConvVariant* variant = cuda::find_variant(pass, "patch_3x3");
    if (!variant->takes(target(), problem)) continue;
    const cuda::PatchPlan plan = cuda::plan_patch(target(), problem);
    ASSERT_GE(plan.tile_count, 3 * plan.parts);
    check(problem, {variant});
    if (target().multiprocessors > 1) continue;
    if (pass == cuda::ConvPass::kForward) check_inference(problem.shape);
    if (pass == cuda::ConvPass::kWeightGradient) check(problem, {variant, plan.tile_count});
    if (!is_backward) continue;
    for (const int norms : {0, 1}) check_input_gradient(problem.shape, norms, false);
  }
}

// The ring of stages wraps, and with several tiles a consumer skips the other's stages.
TEST_P(PersistentVariant, OnWgmmaTakesEveryStepCountUpToARefilledStage) {
  if (type() != DType::kBF16) return;
  for (const cuda::ConvVariant* variant : variants_named("wgmma")) {
    const bool is_gather = variant->pass != cuda::ConvPass::kWeightGradient;
    for (const int steps : {1, 2, 5, 7}) {
      const int size_k = steps * cuda::kPanelChannels - 8;
      const int rows = is_gather ? (steps < 5 ? 8 : 2) * cuda::kWgmmaTile + 3 : 8;
      check(product(*variant, rows, 8, size_k), {variant, is_gather ? 0 : 1});
    }
  }
}

TEST_P(PersistentVariant, OnWgmmaFillsEveryTileAndASecondInEachDirection) {
  for (const cuda::ConvVariant* variant : variants_named("wgmma"))
    check(product(*variant, 264, 264, 40), {variant});
}

TEST_P(PersistentVariant, OnWgmmaSkipsThePaddingOfTinyMaps) {
  for (const cuda::ConvVariant* variant : variants_named("wgmma")) {
    const bool is_gather = variant->pass != cuda::ConvPass::kWeightGradient;
    // In the weight gradient, a tile's columns are then one tap's.
    const int channels = is_gather ? 8 : (variant->id == "wgmma_256x128" ? 72 : 200);
    for (const int stride : {1, 2}) {
      const ConvShape shape{{is_gather ? 125 : 61, stride, 3, channels}, 8, 3, stride};
      const cuda::PixelBoxes boxes =
          is_gather ? cuda::plan_wgmma_gather(target(), {variant->pass, shape}).boxes
                    : cuda::plan_wgmma_gradient(target(), shape, TileKind::k256x128, 0).boxes;
      ASSERT_NE(boxes.dead_at_top | boxes.dead_at_bottom, 0);
      check({variant->pass, shape}, {variant});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, PersistentVariant, ::testing::ValuesIn(small_gpus_under_test()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace simclr::test
