// Every listed convolution variant on the shared cases, and the default kernels on the paths that
// those cases are too small to reach. Each of the latter first checks that the plan is the one that
// it is there for.
#include <set>

#include "kernels/cuda/conv/patch_variants.h"
#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/conv/pointwise_variants.h"
#include "kernels/cuda/cuda_backend.h"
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
  }
}

TEST_P(ListedVariant, OnWgmmaTakesEveryStepCountUpToARefilledStage) {
  if (type() != DType::kBF16) return;
  for (const cuda::ConvVariant* variant : variants_named("wgmma")) {
    const int splits = variant->pass == cuda::ConvPass::kWeightGradient ? 1 : 0;
    for (int steps = 1; steps <= cuda::kWgmmaStages + 2; ++steps) {
      check(product(*variant, 8, 72, steps * cuda::kTileK - 8), {variant, splits});
    }
    // Every row and column of a tile, and a second tile in each direction.
    check(product(*variant, 264, 136, 40), {variant, splits});
  }
}

TEST_P(ListedVariant, OnWgmmaSkipsThePaddingOfTinyMaps) {
  for (const cuda::ConvVariant* variant : variants_named("wgmma")) {
    // In the weight gradient a tile's columns are one tap's, and six taps meet only padding.
    const bool is_gather = variant->pass != cuda::ConvPass::kWeightGradient;
    const ConvShape shape{is_gather ? Shape{251, 1, 3, 8} : Shape{3, 1, 5, 128}, 8, 3, 1};
    for (const TileKind tile : {TileKind::k128x128, TileKind::k256x128}) {
      ASSERT_EQ(cuda::plan_forward(target(), shape, tile).by_position, is_gather);
    }
    check({variant->pass, shape}, {variant});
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

INSTANTIATE_TEST_SUITE_P(On, PersistentVariant, ::testing::ValuesIn(small_gpus_under_test()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace simclr::test
