// Every listed convolution variant on the shared cases, and the default kernels on the paths that
// those cases are too small to reach. Each of the latter first checks that the plan is the one that
// it is there for.
#include <set>

#include "kernels/cuda/conv/plan.h"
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

  void check_input_gradient(const ConvShape& shape) {
    const Values dy = random(shape.output().elements(), type());
    const Values weights = random(shape.weights().elements(), type(), 0, 0.25);
    const Values skip = random(halved(shape.input).elements(), type());
    const TestReluBackward relu_backward = random_relu_backward(shape.input, 2);
    const Tensor dx = output(shape.input, type());
    backend().run(ConvInputGradient{
        shape, input(shape.output(), type(), dy), input(shape.weights(), type(), weights),
        input(halved(shape.input), type(), skip), relu_backward.relu_backward, dx});
    expect_masked(dx,
                  plus(reference::conv_input_gradient(shape, dy, weights),
                       reference::on_even_pixels(shape.input, skip)),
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
    if (problem.pass == cuda::ConvPass::kForward) return check_forward(shape);
    if (problem.pass == cuda::ConvPass::kInputGradient) return check_input_gradient(shape);
    check_weight_gradient(shape);
  }
};

// The operation tests run the defaults. To save time fp16 takes every third case, and bf16 all.
TEST_P(ListedVariant, PassesTheCasesThatItSupports) {
  for (const cuda::ConvVariant& variant : cuda::conv_variants()) {
    int supported = 0;
    for (const ConvShape& shape : conv_cases()) {
      const cuda::ConvProblem problem{variant.pass, shape};
      if (!variant.takes(target(), problem)) continue;
      const bool is_default = &variant == &cuda::default_variant(target(), problem);
      if (type() == DType::kF16 ? supported++ % 3 == 0 : !is_default) check(problem, {&variant});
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

INSTANTIATE_TEST_SUITE_P(On, ListedVariant, ::testing::ValuesIn(variant_gpus_under_test()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace simclr::test
